# An optimised precompiled header of lockstep.hpp gives no warning, nor does a program that uses it.
file(MAKE_DIRECTORY ${WORK})
file(WRITE ${WORK}/all.hpp "#include <lockstep/lockstep.hpp>\n")
set(compile ${COMPILER} -std=c++20 -O2 -Wall -Wextra -Winvalid-pch -Werror -I${ROOT}/include)
execute_process(COMMAND ${compile} -x c++-header ${WORK}/all.hpp -o ${WORK}/all.hpp.gch COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${compile} -include ${WORK}/all.hpp -S ${ROOT}/bench/compile/connect.cpp -o ${WORK}/connect.s
                COMMAND_ERROR_IS_FATAL ANY)
file(REMOVE_RECURSE ${WORK})
