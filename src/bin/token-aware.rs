use token_aware::cli::{Allocator, allocator};

#[global_allocator]
static ALLOCATOR: Allocator = allocator();

fn main() -> std::process::ExitCode {
    token_aware::cli::token_aware()
}
