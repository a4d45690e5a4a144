# Reads the trace of record_test.cpp: rank 1 is late for a barrier, and then dies.
file(READ ${TRACE} trace)

function(expect wanted)
  string(JSON found GET "${trace}" ${ARGN})
  if(NOT found MATCHES "${wanted}")
    message(FATAL_ERROR "${ARGN} is '${found}', which does not match '${wanted}'")
  endif()
endfunction()

expect("^1$" otherData version)
expect("^rank 1 failed: .*signal 9" otherData failure)

string(JSON count LENGTH "${trace}" traceEvents)
math(EXPR last "${count} - 1")
set(outline "")
foreach(at RANGE ${last})
  string(JSON phase GET "${trace}" traceEvents ${at} ph)
  string(JSON process GET "${trace}" traceEvents ${at} pid)
  if(NOT phase STREQUAL "M")
    list(APPEND outline ${phase}${process})
    set(${phase}${process}_places ${${phase}${process}_places} ${at})
  endif()
endforeach()
# Rank 0's two calls, rank 1's only call, and then an arrow from rank 0 to rank 1.
if(NOT outline STREQUAL "X1;X1;X2;s1;f2")
  message(FATAL_ERROR "the events are ${outline}")
endif()

list(GET X1_places 0 waiting)
expect("^1$" traceEvents ${waiting} args waited_for)
expect("^[0-9][0-9][0-9][0-9][0-9]+$" traceEvents ${waiting} dur)
# The saved trace of 0.1.0 has the label's tab and stray byte unescaped.
expect("^barrier\\(label=\"a \"b\" \\\\ (\t é �|\\\\x09 é \\\\xc3)\"\\) at record_test.cpp:" traceEvents ${waiting} args call)
string(JSON came GET "${trace}" traceEvents ${X2_places} ts)
expect("^${came}$" traceEvents ${f2_places} ts)
