# Doxygen reads the headers through this. Users never name the inline namespaces.
s/::inline LOCKSTEP_BUILD//
s/^inline namespace LOCKSTEP_BUILD/extern "C++"/
# It cannot read a conditional explicit, or place a specialisation of the standard library's.
s/^\(class\|struct\) std::\([a-z_]*\)<.*>/\1 detail_\2/
s/explicit([^)]*)/explicit/
