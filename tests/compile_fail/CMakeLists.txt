add_library(compile_fail_control OBJECT cases.cpp adapters.cpp ../reduce/range_mistakes.cpp)
target_link_libraries(compile_fail_control PRIVATE lockstep_program)

# Passes only on a compiler error that holds `message`, so a typo in the case cannot pass.
# The variable `cases` names the file that has the macro.
function(expect_compile_error macro message)
  add_test(NAME compile_fail.${macro}
           COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -D${macro} -DLOCKSTEP_SEPARATE_COMPILATION
                   -I${PROJECT_SOURCE_DIR}/include ${ARGN} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${cases})
  set_tests_properties(compile_fail.${macro} PROPERTIES
    PASS_REGULAR_EXPRESSION "error[^\n]*${message}" ENVIRONMENT LC_ALL=C LABELS compile_fail)
endfunction()

set(cases cases.cpp)
expect_compile_error(WRONG_AXES "needs axes \\(batch, seq\\)")
expect_compile_error(WRONG_LOGITS_AXES "needs axes \\(batch, seq, vocab\\)")
expect_compile_error(WRONG_TABLE_AXES "a table needs axes")
expect_compile_error(MISSING_AXIS "must have this axis")
expect_compile_error(WRONG_SPACE "another memory space")
expect_compile_error(HOST_READS_DEVICE "cannot index device memory")
expect_compile_error(CONST_OUTPUT "cannot be const")
expect_compile_error(WRONG_INPUT_TYPE "needs float, bf16 or f16")
expect_compile_error(WRONG_INDEX_TYPE "need int32 or int64")
expect_compile_error(TEMPORARY_OPERAND "a temporary tensor")
expect_compile_error(TEMPORARY_LOGITS "a temporary tensor")
expect_compile_error(TEMPORARY_VIEW "a temporary tensor")
expect_compile_error(TEMPORARY_SLICE "deleted[^\n]*slice")
expect_compile_error(MISSING_FIELD "a required input is missing")
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  expect_compile_error(NAMED_FIELD "missing initializer for member [^\n]*::values" -Wextra -Werror)
endif()
expect_compile_error(MISSING_INDICES "a required input is missing")
expect_compile_error(MISSING_OUTPUT "a required output is missing")
expect_compile_error(MISSING_NORMALIZER "`.normalizer` is missing")
expect_compile_error(MISSING_MASK "`.mask` is missing")
expect_compile_error(MISSING_MASKS "(deleted|could not convert|no matching)[^\n]*(mask_list|count_tokens)")
expect_compile_error(MISSING_LIST "(deleted|could not convert|no matching|invalid init)[^\n]*(required|response_mask)")
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_skipped_test(compile_fail.PARTLY_FAST_MATH compile_fail "this clang does not show such flags")
else()
  expect_compile_error(PARTLY_FAST_MATH "(need IEEE arithmetic|precise is disabled)" -funsafe-math-optimizations)
endif()
expect_compile_error(FAST_MATH "need IEEE arithmetic" -ffast-math)

# A missing language feature gives one error, and no more.
function(expect_one_error name flag message)
  add_test(NAME compile_fail.${name}
           COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_CXX_COMPILER} -DFLAG=${flag} "-DMESSAGE=${message}"
                   -DINCLUDE=${PROJECT_SOURCE_DIR}/include -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/one_error.cmake)
  set_tests_properties(compile_fail.${name} PROPERTIES ENVIRONMENT LC_ALL=C LABELS compile_fail)
endfunction()
expect_one_error(CXX17 -std=c++17 "lockstep needs C[+][+]20")
expect_one_error(NO_EXCEPTIONS -fno-exceptions "without -fno-exceptions")

add_test(NAME compile_fail.precompiled_header
         COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_CXX_COMPILER} -DROOT=${PROJECT_SOURCE_DIR}
                 -DWORK=${CMAKE_CURRENT_BINARY_DIR}/precompiled -P ${CMAKE_CURRENT_LIST_DIR}/precompiled.cmake)
set_tests_properties(compile_fail.precompiled_header PROPERTIES LABELS compile_fail)

# Those that need a dependency are added in interop/tests.cmake.
set(cases adapters.cpp)
expect_compile_error(TEMPORARY_LIST "a temporary tensor")
expect_compile_error(TEMPORARY_RANGE "a temporary owner")
expect_compile_error(CONST_RANGE "(conversion from [^\n]*const float|no viable conversion from 'basic_view)")
expect_compile_error(TOO_FEW_EXTENTS "one extent for each axis")

set(cases ../reduce/range_mistakes.cpp)
expect_compile_error(REDUCED_TEMPORARY "a temporary owner")
expect_compile_error(REDUCED_CONST "cannot be const")
expect_compile_error(RANGE_ON_DEVICE "another memory space")
