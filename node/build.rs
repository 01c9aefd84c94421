//! `include_dir!` does not tell Cargo of a file that is added to the page.

fn main() {
    println!("cargo::rerun-if-changed=page");
}
