cmake_minimum_required(VERSION 3.25)
project(embed-c LANGUAGES C)

find_package(aprhost REQUIRED)
add_executable(events events.c)
target_link_libraries(events PRIVATE aprhost::aprhost)
