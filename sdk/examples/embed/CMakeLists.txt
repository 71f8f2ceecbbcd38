cmake_minimum_required(VERSION 3.25)
project(embed LANGUAGES CXX)

find_package(aprhost REQUIRED)
add_executable(embed embed.cpp)
target_link_libraries(embed PRIVATE aprhost::aprhost)
add_executable(tools tools.cpp)
target_link_libraries(tools PRIVATE aprhost::aprhost)
