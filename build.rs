//! Link options of the shared library.

fn main() {
    // The number changes only if a program linked against an older release would break.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libpslite_rs.so.0");
    // Threads, fork handlers and the exit hook point into the library, so `dlclose` must not unmap it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
