# A folder sees only its own headers, and those of the folders that it is given to use. It is
# compiled as nanobind compiles a module's own sources.
function(add_engine_folder folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(engine_${folder} STATIC ${sources})
  target_include_directories(engine_${folder} PUBLIC ${folder})
  target_compile_options(engine_${folder} PRIVATE ${WARNINGS} -fno-stack-protector
                         -ffunction-sections -fdata-sections)
  list(TRANSFORM ARGN PREPEND engine_)
  target_link_libraries(engine_${folder} PUBLIC ${ARGN})
endfunction()

# These use no socket, thread or clock; tests/engine/test_boundary.py holds them to that.
add_engine_folder(base)
add_engine_folder(codec base)
add_engine_folder(call codec)
add_engine_folder(aggregation call)
# A maximum's check is the CRC that switches compute.
target_include_directories(engine_aggregation PRIVATE
                           ${PROJECT_SOURCE_DIR}/softswitch/wiresum_softswitch/compiler/include)
add_engine_folder(collective aggregation)
add_engine_folder(p2p call)
add_engine_folder(core collective p2p)

add_engine_folder(transport call)
add_engine_folder(device call)
add_engine_folder(runtime core transport device)
