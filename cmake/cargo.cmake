# Builds the Rust crate from CMake, as make/library.mk does from make. Writes nothing into the sources.

if(DEFINED ENV{CARGO})
  set(PSLITE_CARGO "$ENV{CARGO}" CACHE STRING "The cargo that builds pslite_rs")
else()
  set(PSLITE_CARGO cargo CACHE STRING "The cargo that builds pslite_rs")
endif()
# Not CMAKE_BUILD_TYPE: debugging a program is no reason to slow its network down.
set(PSLITE_PROFILE release CACHE STRING "release, or dev to build pslite_rs quickly and without optimisation")
set(PSLITE_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo puts what it builds")

function(pslite_require_cargo)
  # Run among the sources, as the build is, because rustup picks a toolchain by folder.
  execute_process(
    COMMAND "${CMAKE_COMMAND}" -E env "CARGO=${PSLITE_CARGO}" "${PROJECT_SOURCE_DIR}/scripts/setup.sh" rust
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    RESULT_VARIABLE failed
    ERROR_VARIABLE complaint)
  if(failed)
    # The leading space stops CMake from wrapping the line.
    message(FATAL_ERROR " ${complaint}")
  endif()
endfunction()

function(pslite_build_with_cargo archive)
  if(PSLITE_PROFILE STREQUAL "release")
    set(out "${PSLITE_CARGO_TARGET_DIR}/release")
  elseif(PSLITE_PROFILE STREQUAL "dev")
    set(out "${PSLITE_CARGO_TARGET_DIR}/debug")
  else()
    message(FATAL_ERROR " PSLITE_PROFILE is \"${PSLITE_PROFILE}\", but must be \"release\" or \"dev\"")
  endif()
  if(CMAKE_SYSTEM_PROCESSOR AND NOT CMAKE_SYSTEM_PROCESSOR STREQUAL CMAKE_HOST_SYSTEM_PROCESSOR)
    message(FATAL_ERROR " pslite_rs cannot be cross-compiled for ${CMAKE_SYSTEM_PROCESSOR}."
      " Run make on such a machine, and copy its build/libpslite_rs.a into ${PROJECT_SOURCE_DIR}/prebuilt")
  endif()
  pslite_require_cargo()

  set(watch "")
  if(NOT CMAKE_VERSION VERSION_LESS 3.12)
    set(watch CONFIGURE_DEPENDS)
  endif()
  file(GLOB_RECURSE names ${watch} RELATIVE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/src/*.rs")
  list(FILTER names EXCLUDE REGEX "^src/(bin|tool)/")
  set(sources "")
  foreach(name ${names} Cargo.toml Cargo.lock build.rs .cargo/config.toml scripts/build-library.sh
      scripts/seal-archive.sh)
    list(APPEND sources "${PROJECT_SOURCE_DIR}/${name}")
  endforeach()

  set(environment "CARGO=${PSLITE_CARGO}")
  if(CMAKE_CXX_COMPILER)
    string(STRIP "CXX=${CMAKE_CXX_COMPILER} ${CMAKE_CXX_COMPILER_ARG1}" compiler)
    list(APPEND environment "${compiler}")
  endif()

  add_custom_command(OUTPUT "${archive}"
    COMMAND "${CMAKE_COMMAND}" -E env ${environment} "${PROJECT_SOURCE_DIR}/scripts/build-library.sh"
      ${PSLITE_PROFILE} "${PSLITE_CARGO_TARGET_DIR}" $<BOOL:${PSLITE_USE_ZMQ}>
    COMMAND "${PROJECT_SOURCE_DIR}/scripts/seal-archive.sh"
      "${out}/libpslite_rs.a" "${out}/libpslite_rs.so" "${archive}"
    DEPENDS ${sources}
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    COMMENT "Building pslite_rs with cargo (${PSLITE_PROFILE})"
    VERBATIM)
endfunction()
