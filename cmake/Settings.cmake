# Language, warnings and sanitizers for everything in the tree.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_FLAGS_DEBUG "-g1")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# In a unity build each target is one translation unit, so its files must not define the same private name. A file
# with flags of its own, as each instruction set's kernels have, is still compiled alone.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# A fused multiply-add appears only where the source asks for one, so results do not vary with inlining.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports overlapping copies inside std::string that cannot happen (GCC bug 105329).
  add_compile_options(-Wno-restrict)
  # It takes a source file of a unity build for a header, where a private type would be a mistake.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()
if(APRHOST_WERROR)
  add_compile_options(-Werror)
endif()

if(APRHOST_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
  if(NOT APRHOST_FUZZ)
    # UBSan's messages would be 200 MB that every start has to relocate. With handle_sigill=1 and
    # handle_sigtrap=1, ASan prints the place of a trap.
    add_compile_options(-fsanitize-undefined-trap-on-error)
  endif()
endif()

if(APRHOST_SANITIZE_THREADS)
  add_compile_options(-fsanitize=thread)
  add_link_options(-fsanitize=thread)
endif()
if(APRHOST_FUZZ)
  # Clang 14 does not define the macro that GCC does.
  add_compile_options(-O1 -fsanitize=fuzzer-no-link -D__SANITIZE_ADDRESS__)
endif()

find_program(APRHOST_CCACHE ccache)
if(APRHOST_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${APRHOST_CCACHE})
endif()
