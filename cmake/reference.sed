# Doxygen reads the headers through this. Users never name the inline namespaces.
s/^inline namespace LOCKSTEP_[A-Z]*/extern "C++"/
# It cannot read a conditional explicit, or place a specialisation of the standard library's.
s/^\(class\|struct\) std::\([a-z_]*\)<.*>/\1 detail_\2/
s/explicit([^)]*)/explicit/
# An indented line of a comment is a formula, which Markdown keeps as it is only from four spaces.
s|^\( *///\)   |\1       |
