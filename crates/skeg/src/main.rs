//! The `skeg` program. All of it is in the library, from `cli.rs` on.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    skeg::command_line()
}
