use token_aware::cli::{Allocator, create_allocator};

#[global_allocator]
static ALLOCATOR: Allocator = create_allocator();

fn main() -> std::process::ExitCode {
    token_aware::cli::run_claude_tokens()
}
