# A project that builds pslite_rs as a part of itself: from 3rdparty/ps-lite, or from GIT_URL if that is given.

cmake_minimum_required(VERSION 3.10)
project(parent CXX)

if(GIT_URL)
  include(FetchContent)
  FetchContent_Declare(pslite_rs GIT_REPOSITORY "${GIT_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(pslite_rs)
  set(library pslite_rs::pslite_rs)
else()
  add_subdirectory(3rdparty/ps-lite)
  # As MXNet does. An alias would refuse it.
  set_target_properties(pslite PROPERTIES CXX_CLANG_TIDY "")
  set(library pslite)
endif()

# A shared library, as MXNet is. It has `main`.
add_library(job_library SHARED job.cc)
target_link_libraries(job_library PRIVATE ${library} -Wl,-z,defs)

file(GENERATE OUTPUT empty.cc CONTENT "")
add_executable(job "${PROJECT_BINARY_DIR}/empty.cc")
target_link_libraries(job PRIVATE job_library)
