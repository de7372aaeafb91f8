//! Follows a log line by line, keeping the last statement in it.
//!
//! A line at the margin is a new statement, and indented lines add to it. Stack frames and footers say nothing;
//! under a frame, an indented line counts only if it names an error of its own.

const MAX_CHARACTERS: usize = 500;
/// How many lines at the margin can be the rest of an exception's message.
const MESSAGE_LINES: u8 = 3;
/// How many routine lines, such as "shutting down", can follow an error without replacing it.
const ROUTINE_LINES: u8 = 3;

/// How the lines begin, in lower case, that runtimes put around a cause.
const TRIMMINGS: &[&str] = &[
    "traceback (most recent",
    "exception group traceback",
    "during handling of the above",
    "the above exception was",
    "stack backtrace:",
    "stack trace:",
    "stack traceback:",
    "runtime stack:",
    "require stack:",
    "native stack trace",
    "goroutine ",
    "created by ",
    "[signal ",
    "pc=0x",
    "exit status ",
    "node.js v",
    "bun v",
    "(use `node --trace",
    "note: ",
    "hint: ",
    "help: ",
    "usage: ",
    "for more information",
    "for further information",
    "npm notice",
    "npm warn",
    "a complete log of this run",
    "compilation failed in require",
    "begin failed--",
];

#[derive(Clone, Debug, Default)]
pub(crate) struct Cause {
    statement: String,
    /// Whether a frame or a footer has come since the statement.
    closed: bool,
    /// Whether the statement is one of npm's, which puts the same label on each line of a report.
    labelled: bool,
    message_lines: u8,
    routine_lines: u8,
}

impl Cause {
    pub(crate) fn of(line: &str) -> Cause {
        let mut cause = Cause::default();
        cause.add(line.trim());
        cause
    }

    pub(crate) fn words(&self) -> Option<String> {
        (!self.statement.is_empty()).then(|| self.statement.clone())
    }

    /// `line` is printable and not blank.
    pub(crate) fn read(&mut self, line: &str) {
        let labelled = ["npm error", "npm ERR!"].iter().find_map(|label| line.strip_prefix(label));
        let text = labelled.unwrap_or(line).trim_start_matches(is_margin).trim_end_matches(is_border);
        let indented = line.starts_with(is_margin);
        if !text.contains(char::is_alphabetic) {
            return;
        }
        if is_frame(text, indented) || TRIMMINGS.iter().any(|start| begins(text, start)) {
            self.closed = true;
        } else if labelled.is_some() && self.labelled {
            self.add(text);
        } else if labelled.is_some() {
            *self = Cause { labelled: true, ..Cause::of(line) };
        } else if indented && !self.closed {
            self.add(text);
        } else if is_headline(text, indented) {
            let message_lines = if names_exception(text) || text.ends_with(':') { MESSAGE_LINES } else { 0 };
            *self = Cause { message_lines, routine_lines: ROUTINE_LINES, ..Cause::of(text) };
        } else if indented {
            // Source code under a frame, or an error's properties.
        } else if self.routine_lines > 0 && has_level(text, &["info", "debug", "trace"]) {
            self.routine_lines -= 1;
            self.closed = true;
        } else if !self.closed && (begins(text, "caused by") || self.message_lines > 0 && !is_log_record(text)) {
            self.message_lines = self.message_lines.saturating_sub(1);
            self.add(text);
        } else {
            let routine_lines = if has_level(text, &["error", "fatal", "critical"]) { ROUTINE_LINES } else { 0 };
            *self = Cause { message_lines: text.ends_with(':').into(), routine_lines, ..Cause::of(text) };
        }
    }

    fn add(&mut self, text: &str) {
        let room = MAX_CHARACTERS - self.statement.chars().count();
        let space = (!self.statement.is_empty()).then_some(' ');
        self.statement.extend(space.into_iter().chain(text.chars()).take(room));
    }
}

/// Indentation, and the lines and arrows that reports are drawn with.
fn is_margin(character: char) -> bool {
    is_border(character) || matches!(character, '|' | '+' | '-' | '×' | '▶')
}

fn is_border(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{2500}'..='\u{257f}')
}

fn begins(text: &str, start: &str) -> bool {
    text.get(..start.len()).is_some_and(|head| head.eq_ignore_ascii_case(start))
}

fn is_frame(text: &str, indented: bool) -> bool {
    let (first, rest) = text.split_once(' ').unwrap_or((text, ""));
    let is_number = |word: &str| word.parse::<u32>().is_ok();
    let is_place = indented && (matches!(first, "at" | "from" | "File" | "...") || first.starts_with('/'));
    // Go: `main.(*T).run(0xc000012345)`, then its registers.
    let is_call = text.ends_with(')')
        && first.split_once('(').is_some_and(|(name, _)| name == "panic" || name.contains('.') && !name.contains(':'));
    let is_address = rest.trim_start().starts_with("0x") && (first.len() <= 6 || first.ends_with(':'));
    // What a shell or a build tool adds once its child has died.
    let is_echo = text.ends_with("Aborted") || text.contains("Aborted  ") || text.contains("Aborted (core dumped)");
    let is_echo = is_echo || first.starts_with("make") && rest.starts_with("*** [");
    is_place || is_call || is_address || is_echo || first.strip_prefix('#').is_some_and(is_number)
}

/// Whether the line opens as `KeyError: …`, `panic: …` or `[cause]: …` do.
fn is_headline(text: &str, indented: bool) -> bool {
    let at_margin = ["error:", "panic:", "fatal"].iter().any(|start| begins(text, start));
    names_exception(text) || text.starts_with("[cause]: ") || text.starts_with("Error: ") || at_margin && !indented
}

fn names_exception(text: &str) -> bool {
    let name = text.split([':', ' ']).next().unwrap_or_default();
    let is_named = ["Error", "Exception"].iter().any(|end| name.len() > end.len() && name.ends_with(end));
    let after = &text[name.len()..];
    is_named && (after.is_empty() || after.starts_with(':') || after.starts_with(" ["))
}

/// Whether one of the first words is one of these log levels.
fn has_level(text: &str, levels: &[&str]) -> bool {
    let words = text.split(|character: char| !character.is_alphabetic()).filter(|word| word.len() > 1);
    words.take(3).any(|word| levels.iter().any(|level| word.eq_ignore_ascii_case(level)))
}

fn is_log_record(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit() || matches!(first, '[' | '{'))
        || has_level(text, &["info", "debug", "warn", "warning", "error", "fatal", "critical"])
}
