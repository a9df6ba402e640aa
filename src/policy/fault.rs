//! Policy errors, formatted as one line for a session or as a source excerpt for the policy's author.

use std::fmt;
use std::sync::Arc;

use rhai::{Dynamic, EvalAltResult};

use super::source::Source;
use crate::digest::compute_digest;
use crate::terminal;

const MAX_CAUSE_BYTES: usize = 500;

pub type ScriptResult<T = Dynamic> = Result<T, Box<EvalAltResult>>;

/// An error in a policy. It displays as one line, with the file, line and cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    source: Arc<Source>,
    offset: Option<usize>,
    cause: String,
    help: Option<String>,
    /// Whether a time or memory limit terminated the script, in which case `offset` can vary between runs.
    was_terminated: bool,
}

impl Fault {
    pub(super) fn new(source: &Arc<Source>, offset: Option<usize>, cause: impl AsRef<str>) -> Self {
        let cause = cause.as_ref();
        let cause = terminal::escape_line(&cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)]).into_owned();
        Self { source: Arc::clone(source), offset, cause, help: None, was_terminated: false }
    }

    pub(super) fn from_diagnostic(
        source: &Arc<Source>,
        position: rhai::Position,
        Diagnostic { cause, help }: Diagnostic,
    ) -> Self {
        Self::new(source, source.get_byte_offset(position), cause).with_help(help)
    }

    pub(super) fn with_help(self, help: Option<String>) -> Self {
        Self { help, ..self }
    }

    /// Returns this fault relocated to the `include` call at `position` in `includer`.
    pub(super) fn relocate_to_include(self, includer: &Arc<Source>, position: rhai::Position) -> Self {
        let cause = format!("cannot include `{}`: {}", self.source.name, self.cause);
        Self::new(includer, includer.get_byte_offset(position), cause).with_help(self.help)
    }

    /// `function` is the policy function that was running; `known_names` are the functions that it can call.
    pub(super) fn from_error(
        source: &Arc<Source>,
        error: &EvalAltResult,
        function: Option<&str>,
        known_names: &[&str],
    ) -> Self {
        let (mut error, mut position) = (error, error.position());
        while let EvalAltResult::ErrorInFunctionCall(.., inner, _) = error {
            error = inner;
            position = error.position().or_else(position);
        }
        let offset = source.get_byte_offset(position).or_else(|| source.find_definition(function?));
        let (cause, help) = describe_error(error, known_names);
        Self {
            help,
            was_terminated: matches!(error, EvalAltResult::ErrorTerminated(..)),
            ..Self::new(source, offset, cause)
        }
    }

    /// A deduplication key: equal for one error in one version of a file, regardless of the values in its message.
    pub(crate) fn get_deduplication_key(&self) -> String {
        format!(
            "{} {} {:?}",
            self.source.name,
            compute_digest(&self.source.text),
            self.offset.filter(|_| !self.was_terminated)
        )
    }

    /// Renders a compiler-style diagnostic, with ANSI colour codes.
    #[cfg(feature = "cli")]
    pub(crate) fn render_diagnostic(&self) -> String {
        use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

        let Some(start) = self.offset else {
            return format!("error: {self}");
        };
        let text = &self.source.text;
        let word_length =
            text[start..].find(|character| !super::source::is_identifier_char(character)).unwrap_or(text.len() - start);
        let excerpt = Snippet::source(text)
            .path(&self.source.name)
            .annotation(AnnotationKind::Primary.span(start..start + word_length));
        let help = self.help.iter().map(|help| Level::HELP.message(help));
        Renderer::styled().render(&[Level::ERROR.primary_title(&self.cause).element(excerpt).elements(help)])
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&terminal::escape_line(&self.source.name))?;
        if let Some(offset) = self.offset {
            write!(formatter, ":{}", self.source.text[..offset].split('\n').count())?;
        }
        write!(formatter, ": {}", self.cause)?;
        self.help.iter().try_for_each(|help| write!(formatter, " ({help})"))
    }
}

impl std::error::Error for Fault {}

/// An error in a script's use of the policy API.
#[derive(Clone, Debug)]
pub(super) struct Diagnostic {
    pub cause: String,
    pub help: Option<String>,
}

pub(super) fn build_unknown_field_error(owner: &str, field: &str, fields: &[&str]) -> Diagnostic {
    let help =
        suggest_similar_name(field, fields.iter().copied()).or_else(|| Some(format!("it has {}", fields.join(", "))));
    Diagnostic { cause: format!("`{owner}` has no field `{field}`"), help }
}

impl From<Diagnostic> for Box<EvalAltResult> {
    fn from(diagnostic: Diagnostic) -> Self {
        EvalAltResult::ErrorRuntime(rhai::Dynamic::from(diagnostic), rhai::Position::NONE).into()
    }
}

/// Returns the cause and a hint, using the policy reference's terminology instead of Rust's.
pub(super) fn describe_error(error: &EvalAltResult, known_names: &[&str]) -> (String, Option<String>) {
    let cause = match error {
        EvalAltResult::ErrorRuntime(value, _) | EvalAltResult::ErrorTerminated(value, _) => {
            match value.clone().try_cast::<Diagnostic>() {
                Some(Diagnostic { cause, help }) => return (cause, help),
                None => value.to_string(),
            }
        }
        EvalAltResult::ErrorFunctionNotFound(signature, _) => {
            let (path, arguments) = signature.split_once(" (").unwrap_or((signature, ")"));
            let name = path.rsplit("::").next().unwrap_or(path);
            match suggest_similar_name(name, known_names.iter().copied()).filter(|_| !known_names.contains(&name)) {
                Some(help) => return (format!("unknown function `{path}`"), Some(help)),
                None => format!("there is no function `{path}` that takes ({}", translate_type_names(arguments)),
            }
        }
        EvalAltResult::ErrorParsing(kind, _) => format!("syntax error: {}", lowercase_first_char(&kind.to_string())),
        EvalAltResult::ErrorVariableNotFound(name, _) => format!("unknown variable `{name}`"),
        EvalAltResult::ErrorUnboundThis(_) => {
            return (
                "`this` is not available here".into(),
                Some("use it in an `on_*` function, or call a helper as `this.helper()`".into()),
            );
        }
        EvalAltResult::ErrorTooManyOperations(_) => "too many operations: is there an infinite loop?".into(),
        EvalAltResult::ErrorStackOverflow(_) => "calls are nested too deeply: is there infinite recursion?".into(),
        EvalAltResult::ErrorDataTooLarge(what, _) => format!("{} is over the size limit", lowercase_first_char(what)),
        other => {
            let text = other.to_string();
            translate_type_names(&lowercase_first_char(
                text.strip_suffix(&format!(" ({})", other.position())).unwrap_or(&text),
            ))
        }
    };
    (cause, None)
}

pub(super) fn translate_type_names(text: &str) -> String {
    let names = [("&str | ImmutableString | String", "string"), ("i64", "integer"), ("f64", "float")];
    names.iter().fold(text.into(), |text, (rust, plain)| text.replace(rust, plain))
}

fn lowercase_first_char(text: &str) -> String {
    let (first, rest) = text.split_at(text.ceil_char_boundary(1));
    first.to_lowercase() + rest
}

pub(super) fn suggest_similar_name<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    // Truncate `word`: no API name exceeds 64 bytes, and the edit distance costs the product of the lengths.
    let word = word[..word.floor_char_boundary(64)].to_lowercase();
    let scored =
        candidates.into_iter().map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate));
    let (distance, nearest) = scored.min()?;
    (distance <= word.len().max(3) / 3).then(|| format!("did you mean `{nearest}`?"))
}
