//! The `shardscope` command.

/// glibc hands each batch's memory back to the kernel, and faulting it in again takes longer than
/// stacking does.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    shardscope::main()
}
