cmake_minimum_required(VERSION 3.10)
project(consumer CXX)

find_package(pslite_rs ${WANTED_VERSION} REQUIRED)

add_executable(static_job job.cc)
target_link_libraries(static_job PRIVATE pslite_rs::pslite_rs)

add_executable(shared_job job.cc)
target_link_libraries(shared_job PRIVATE pslite_rs::shared)
