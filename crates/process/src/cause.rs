//! Follows a log line by line, keeping the last statement in it.
//!
//! A line at the margin is a new statement, and indented lines add to it. Stack frames and footers say nothing;
//! under a frame, an indented line counts only if it names an error of its own.

const MAX_CHARACTERS: usize = 500;
/// How many lines at the margin can be the rest of an exception's message.
const MESSAGE_LINES: u8 = 20;
/// How many of those are all kept.
const WHOLE_LINES: u8 = 3;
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
    "try '",
    "emitted 'error' event",
    "error: could not create the java virtual machine",
    "error: a fatal exception has occurred",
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
    /// Where the statement's beginning ends, once something follows that a later line may replace.
    opening: Option<usize>,
    /// Whether a frame or a footer has come since the statement.
    closed: bool,
    /// Whether the statement is one of npm's, which puts the same label on each line of a report.
    labelled: bool,
    message_lines: u8,
    routine_lines: u8,
    traceback: Traceback,
}

/// Python names an exception after its frames, in whatever words its author chose.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Traceback {
    #[default]
    None,
    Open,
    /// One from a finaliser, which tends to follow the real cause.
    Ignored,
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
        let after_error = self.routine_lines > 0;
        if line.starts_with("Exception ignored") && after_error {
            (self.traceback, self.closed) = (Traceback::Ignored, true);
        } else if line.starts_with("Traceback (") && self.traceback == Traceback::None {
            (self.traceback, self.closed) = (Traceback::Open, true);
        } else if is_frame(text, indented) || is_trimming(text) || after_error && begins(text, "usage: ") {
            self.closed = true;
        } else if self.traceback == Traceback::Ignored {
            self.traceback = if indented { Traceback::Ignored } else { Traceback::None };
        } else if labelled.is_some() && self.labelled {
            self.add(text);
        } else if labelled.is_some() {
            *self = Cause { labelled: true, ..Cause::of(line) };
        } else if indented && !self.closed {
            self.add(text);
        } else if text.starts_with("[cause]: ") || begins(text, "caused by") {
            self.end_with(text);
        } else if names_exception(text) || self.traceback == Traceback::Open && !indented {
            *self = Cause { message_lines: MESSAGE_LINES, routine_lines: ROUTINE_LINES, ..Cause::of(text) };
        } else if indented {
            // Source code under a frame, or an error's properties.
        } else if after_error && has_level(text, &["info", "debug", "trace"]) {
            self.routine_lines -= 1;
            self.closed = true;
        } else if !self.closed && self.message_lines > 0 && !is_log_record(text) {
            self.message_lines -= 1;
            // The rest of a long message looks like the log going on after a handled error. Both ends are kept.
            if self.message_lines >= MESSAGE_LINES - WHOLE_LINES { self.add(text) } else { self.end_with(text) }
        } else {
            let is_error = has_level(text, &["error", "fatal", "critical", "panic", "panicked"]);
            let message_lines = if text.ends_with(':') { MESSAGE_LINES } else { 0 };
            *self = Cause { message_lines, routine_lines: if is_error { ROUTINE_LINES } else { 0 }, ..Cause::of(text) };
        }
    }

    fn add(&mut self, text: &str) {
        let room = MAX_CHARACTERS - self.statement.chars().count();
        let space = (!self.statement.is_empty()).then_some(' ');
        self.statement.extend(space.into_iter().chain(text.chars()).take(room));
    }

    /// Keeps the statement's beginning, and makes `text` the rest.
    fn end_with(&mut self, text: &str) {
        let half = self.statement.chars().take(MAX_CHARACTERS / 2).map(char::len_utf8).sum();
        let opening = *self.opening.get_or_insert(half);
        if opening < self.statement.len() {
            self.statement.truncate(opening);
            self.add("…");
        }
        self.add(text);
        self.closed = false;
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
    let is_place = indented && (matches!(first, "at" | "from" | "File") || first.starts_with('/'));
    let is_numbered = first.strip_prefix('#').is_some_and(is_number)
        || first.strip_suffix(':').is_some_and(is_number) && rest.starts_with("0x");
    let is_elision = text.starts_with("...");
    // Go writes `main.(*T).run(0xc000012345, {0x0, 0x1})`, and at times `rax    0x0`.
    let is_hex = |text: &str| text.chars().all(|next| next.is_ascii_hexdigit() || "x{},.?_ ".contains(next));
    let is_call = first.contains('(')
        && !first.contains(':')
        && text.strip_suffix(')').and_then(|call| call.rsplit_once('(')).is_some_and(|(_, values)| is_hex(values));
    let is_register = first.len() <= 6 && !first.ends_with(':') && rest.trim_start().starts_with("0x") && is_hex(rest);
    is_place || is_numbered || is_elision || is_call || is_register
}

fn is_trimming(text: &str) -> bool {
    // What a shell or make adds: that its child aborted or failed, or the line that it could not parse.
    let is_echo = text == "Aborted" || text.contains("Aborted  ") || text.contains("Aborted (core dumped)");
    let is_echo = is_echo || text.starts_with("make") && text.contains(": *** [");
    let is_quote =
        text.ends_with('\'') && text.split_once(": `").is_some_and(|(place, _)| place.ends_with(char::is_numeric));
    is_echo || is_quote || TRIMMINGS.iter().any(|start| begins(text, start))
}

/// Whether the line opens as `KeyError: …`, `Error [CODE]: …` or `Exception in thread …` do.
fn names_exception(text: &str) -> bool {
    let (name, after) = text.split_at(text.find([':', ' ']).unwrap_or(text.len()));
    let is_named = name.ends_with("Error") || name.ends_with("Exception");
    is_named && (after.is_empty() || [":", " [", " in thread"].iter().any(|start| after.starts_with(start)))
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
