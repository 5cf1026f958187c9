//! The `shardscope` command.

fn main() -> std::process::ExitCode {
    shardscope::main()
}
