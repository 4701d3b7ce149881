cmake_minimum_required(VERSION 3.29)
project(CancelExp LANGUAGES C CXX)

find_package(Downhaul REQUIRED CONFIG)
add_library(CancelExp MODULE CancelExp.cpp)
target_link_libraries(CancelExp PRIVATE Downhaul::Plugin)
