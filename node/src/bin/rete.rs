//! Runs, checks and draws rules.

fn main() -> std::process::ExitCode {
    rete_node::cli::main()
}
