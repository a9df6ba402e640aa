//! Abbreviated session IDs: a host prefix and six characters of the ID, as in `xx-1a2b3c`.

const FRAGMENT_LENGTH: usize = 6;

/// A host's short ID format: which end of its session IDs is distinctive, and its prefix.
#[derive(Clone, Copy, Debug)]
pub enum ShortIdFormat {
    First(&'static str),
    Last(&'static str),
}

impl ShortIdFormat {
    /// Returns the `FRAGMENT_LENGTH` characters after the prefix, if `name` is a short ID in this format.
    pub(super) fn parse_fragment(self, name: &str) -> Option<&str> {
        let (prefix, fragment) = name.split_once('-')?;
        (prefix.eq_ignore_ascii_case(self.prefix()) && fragment.len() == FRAGMENT_LENGTH).then_some(fragment)
    }

    /// Returns the first or last `FRAGMENT_LENGTH` characters of `session_id`.
    pub(super) fn extract_fragment(self, session_id: &str) -> &str {
        match self {
            Self::First(_) => &session_id[..session_id.floor_char_boundary(FRAGMENT_LENGTH)],
            Self::Last(_) => {
                &session_id[session_id.ceil_char_boundary(session_id.len().saturating_sub(FRAGMENT_LENGTH))..]
            }
        }
    }

    pub fn format_id(self, session_id: &str) -> String {
        format!("{}-{}", self.prefix(), self.extract_fragment(session_id))
    }

    /// `user@machine:xx-1a2b3c`
    pub fn format_comrade_id(self, session_id: &str) -> String {
        // Static musl binaries cannot resolve accounts from a directory service, so fall back to `USER`.
        let user = whoami::username().ok().or_else(|| crate::config::get_env_var("USER")).unwrap_or_default();
        let hostname = whoami::hostname().unwrap_or_default();
        format!("{user}@{}:{}", hostname.split('.').next().unwrap_or_default(), self.format_id(session_id))
    }

    fn prefix(self) -> &'static str {
        let (Self::First(prefix) | Self::Last(prefix)) = self;
        prefix
    }
}
