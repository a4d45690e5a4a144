#error "This stands for GNU libiconv's header, which would need a library to be linked."
