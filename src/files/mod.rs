//! Reading and writing files.

mod read;
#[cfg(feature = "cli")]
mod write;

pub use read::{ignore_not_found, open_regular_file, read_bytes, read_text, resolve_path};
#[cfg(feature = "cli")]
pub use write::{
    append_private_line, encode_file_name, is_temp_file, persist_atomically, remove_expired_files, replace_contents,
    write_private, write_temp_file,
};
