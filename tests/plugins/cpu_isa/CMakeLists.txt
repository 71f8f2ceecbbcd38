# The CPU backend's instruction sets that few machines have. On x86-64 they also run under emulation.
aprhost_add_test(cpu_isa_tests SOURCES choice_test.cpp LIBRARIES aprhost_cpu_kernels)
target_sources(backend_tests PRIVATE bf16_test.cpp integer_attention_test.cpp same_bits_test.cpp tiles_test.cpp
                                     winograd_test.cpp)
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  return()
endif()

# A second CPU plugin, outside the plugin folder. Its objects take the place of the library's.
set(cpu ${PROJECT_SOURCE_DIR}/plugins/backends/cpu)
file(GLOB kernels CONFIGURE_DEPENDS ${cpu}/avxvnni/*.cpp ${cpu}/avx512/*.cpp ${cpu}/avx512bf16/*.cpp
                                    ${cpu}/zen/*.cpp ${cpu}/amx/*.cpp)
set(flags -O1 -fno-math-errno -mavx2 -mfma -mf16c -Wno-psabi)
if(APRHOST_SANITIZE)
  # Inline checks in the unrolled tiles would take the optimiser minutes a file, so these get only ASan, as calls.
  list(APPEND flags -fno-sanitize=undefined -fno-sanitize-address-use-after-scope
                    $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
endif()
set_source_files_properties(${kernels} PROPERTIES
  COMPILE_OPTIONS "${flags}" INCLUDE_DIRECTORIES ${CMAKE_CURRENT_SOURCE_DIR}/emulated/include)
set_source_files_properties(emulated/intrinsics.cpp PROPERTIES COMPILE_OPTIONS "${flags};-O2")
aprhost_add_plugin(aprhost_cpu_emulated ID cpu KIND backend PRIORITY 10
  DESCRIPTION "The CPU backend with emulated AVX-VNNI, AVX-512 and AMX"
  OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/emulated-cpu
  SOURCES $<TARGET_OBJECTS:aprhost_cpu> ${kernels} emulated/intrinsics.cpp emulated/processor.cpp)
get_target_property(libraries aprhost_cpu LINK_LIBRARIES)
target_link_libraries(aprhost_cpu_emulated PRIVATE ${libraries})
add_dependencies(backend_tests aprhost_cpu_emulated)

if(APRHOST_SANITIZE)
  return()
endif()

find_program(APRHOST_ARM_COMPILER aarch64-linux-gnu-g++ REQUIRED)
find_program(APRHOST_ARM_EMULATOR qemu-aarch64 REQUIRED)
include(ExternalProject)
ExternalProject_Add(arm_backend_tests
  SOURCE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/arm
  BINARY_DIR ${PROJECT_BINARY_DIR}/tests/arm
  CMAKE_ARGS -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=${APRHOST_ARM_COMPILER}
             -DCMAKE_EXE_LINKER_FLAGS= -DCMAKE_MODULE_LINKER_FLAGS= -DAPRHOST_WERROR=${APRHOST_WERROR}
  # One job, since it runs beside those of the main build.
  BUILD_COMMAND ${CMAKE_COMMAND} --build <BINARY_DIR> --parallel 1
  BUILD_ALWAYS ON
  INSTALL_COMMAND "")

function(aprhost_add_arm_test name processor filter)
  add_test(NAME Arm.${name} COMMAND ${APRHOST_ARM_EMULATOR} -L /usr/aarch64-linux-gnu -cpu ${processor}
                                    ${PROJECT_BINARY_DIR}/tests/arm/backend_tests --gtest_filter=${filter})
  set_tests_properties(Arm.${name} PROPERTIES FAIL_REGULAR_EXPRESSION "SKIPPED;Running 0 tests")
endfunction()
aprhost_add_arm_test(NeonPassesTheSuite neoverse-n1 "*/cpu_neon:IsaChoice.*")
# The other two sets differ from it only in their quantized products.
set(products *OnPartialTiles *ExtremeCodes* *KeepsANanInItsRow *.LogitsDoNotDependOnBatching*
             */MappedWeightsOn.EveryType*)
foreach(isa armv8 i8mm)
  list(TRANSFORM products APPEND /cpu_${isa} OUTPUT_VARIABLE ${isa})
  list(JOIN ${isa} ":" ${isa})
endforeach()
aprhost_add_arm_test(Armv8RunsWithoutTheDotProduct cortex-a53 "${armv8}:*OnPartialTiles/cpu_scalar:IsaChoice.*")
aprhost_add_arm_test(I8mmRunsAndAllSetsAgree max "${i8mm}:*/SameBits.*:IsaChoice.*")
aprhost_add_arm_test(AppleIsRecognised max,midr=0x611F0330 "IsaMaker.*")
