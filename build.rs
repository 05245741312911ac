//! Generates the C header, tells dependent crates where the headers are, and links libzmq's C++ runtime.
//!
//! An ordinary build writes only into `OUT_DIR`, so the sources may be read-only.

use std::env;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    println!("cargo::rerun-if-changed=build.rs");
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    // The build script of a dependent crate reads this as DEP_PSLITE_RS_INCLUDE.
    println!("cargo::metadata=include={}", root.join("include").display());

    #[cfg(feature = "c-header")]
    generate_header(&root)?;
    if cfg!(feature = "zmq") {
        link_cxx_runtime()?;
    }
    Ok(())
}

/// Fails the build if the committed header differs from what the source declares. With `UPDATE_C_HEADER` set,
/// rewrites the header instead.
#[cfg(feature = "c-header")]
fn generate_header(root: &Path) -> Result {
    const HEADER: &str = "include/ps/c_api.h";
    for input in [HEADER, "cbindgen.toml", "src/ffi", "src/wire"] {
        println!("cargo::rerun-if-changed={input}");
    }
    println!("cargo::rerun-if-env-changed=UPDATE_C_HEADER");

    let mut generated = Vec::new();
    cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(root.join("cbindgen.toml"))?)
        .with_src(root.join("src/ffi/mod.rs"))
        .with_src(root.join("src/wire/status.rs"))
        .generate()?
        .write(&mut generated);

    if fs::read(root.join(HEADER)).is_ok_and(|committed| committed == generated) {
        return Ok(());
    }
    if env::var_os("UPDATE_C_HEADER").is_some() {
        fs::write(root.join(HEADER), generated)?;
    } else {
        println!("cargo::error={HEADER} is out of date: run `make header`");
    }
    Ok(())
}

/// Links the `libstdc++.a` that `PSLITE_CXX_RUNTIME` names, so that the C libraries serve a program with any
/// C++ runtime or none. Without it, zmq-sys links the compiler's shared runtime, which a Rust program may have
/// to share with other crates.
fn link_cxx_runtime() -> Result {
    println!("cargo::rerun-if-env-changed=PSLITE_CXX_RUNTIME");
    let Some(archive) = env::var_os("PSLITE_CXX_RUNTIME") else {
        return Ok(());
    };
    let archive = Path::new(&archive);
    println!("cargo::rerun-if-changed={}", archive.display());

    // In a folder without libstdc++.so, the archive also answers the -lstdc++ of zmq-sys.
    let folder = env::var("OUT_DIR")?;
    fs::write(Path::new(&folder).join("libstdc++.a"), fs::read(archive)?)?;
    println!("cargo::rustc-link-search=native={folder}");
    println!("cargo::rustc-link-lib=static=stdc++");
    // GCC refers to this function weakly, which takes nothing from an archive.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--undefined=__cxa_pure_virtual");
    Ok(())
}
