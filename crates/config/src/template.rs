//! `${VAR}`, `${VAR:-default}` and `${file:PATH}` inside a value: the syntax and its evaluation.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::budget::size_text;
use crate::document::read_text;
use crate::environment::{self, Environment, absolute};

const DEEPEST: usize = 8;
/// How many bytes references may add to an argument or a variable. Linux itself takes 128 KiB for one.
pub(crate) const MOST_ADDED_TO_VALUE: usize = 1 << 20;
/// How many they may add to a path or a bus setting, of which a loaded configuration keeps many.
const MOST_ADDED_TO_SETTING: usize = 64 << 10;
// A value may be a secret, so a syntax error never quotes it.
const HINT: &str = "write ${NAME}, ${NAME:-default} or ${file:PATH}, or $${ for a literal ${";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Part {
    Text(String),
    Home,
    Variable(String, Option<Template>),
    File(Template),
}

/// Replaces `${NAME}` and `${NAME:-default}` by what `lookup` gives. `$${` is a literal `${`, and a bare `$x`
/// stays text. The error names a variable that is not set.
pub fn expand(text: &str, lookup: &dyn Fn(&str) -> Option<String>) -> Result<String, String> {
    let template = Template::parse(text)?;
    if !template.files().is_empty() {
        return Err("${file:…} cannot be used here".into());
    }
    let known = template.variables().into_iter().filter_map(|name| Some((name.to_owned(), lookup(name)?))).collect();
    Scope { extra: &known, most_added: MOST_ADDED_TO_VALUE, ..Scope::new(&Environment::new(), Path::new("")) }
        .text(&template)
}

impl Template {
    pub(crate) fn literal(text: &str) -> Self {
        Self(vec![Part::Text(text.to_owned())])
    }

    pub(crate) fn parse(mut text: &str) -> Result<Self, String> {
        Self::parse_parts(&mut text, 0)
    }

    /// As `parse`, and a leading `~` or `~/` is the home folder.
    pub(crate) fn parse_path(text: &str) -> Result<Self, String> {
        Self::parse(text).map(Self::with_home)
    }

    fn with_home(mut self) -> Self {
        let alone = self.0.len() == 1;
        if let Some(Part::Text(first)) = self.0.first_mut()
            && (first.starts_with("~/") || (alone && first == "~"))
        {
            first.remove(0);
            self.0.insert(0, Part::Home);
        }
        self
    }

    /// Reads to the end of the text or, inside a reference, through its closing brace.
    fn parse_parts(rest: &mut &str, depth: usize) -> Result<Self, String> {
        if depth > DEEPEST {
            return Err(format!("references are nested more than {DEEPEST} deep"));
        }
        let mut parts = Vec::new();
        loop {
            if depth > 0 && eat(rest, "}") {
                return Ok(Self(parts));
            }
            let text = if eat(rest, "$${") {
                "${"
            } else if eat(rest, "${") {
                parts.push(Self::parse_reference(rest, depth + 1)?);
                continue;
            } else if let Some(c) = rest.chars().next() {
                let (text, after) = rest.split_at(c.len_utf8());
                *rest = after;
                text
            } else if depth == 0 {
                return Ok(Self(parts));
            } else {
                return Err(format!("a ${{ is never closed: {HINT}"));
            };
            match parts.last_mut() {
                Some(Part::Text(last)) => last.push_str(text),
                _ => parts.push(Part::Text(text.to_owned())),
            }
        }
    }

    fn parse_reference(rest: &mut &str, depth: usize) -> Result<Part, String> {
        if !rest.starts_with("file:-") && eat(rest, "file:") {
            return Ok(Part::File(Self::parse_parts(rest, depth)?.with_home()));
        }
        if !rest.starts_with("env:-") {
            eat(rest, "env:");
        }
        let (name, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(0));
        *rest = after;
        let named = name.starts_with(|c: char| !c.is_ascii_digit());
        if named && eat(rest, "}") {
            Ok(Part::Variable(name.to_owned(), None))
        } else if named && eat(rest, ":-") {
            Ok(Part::Variable(name.to_owned(), Some(Self::parse_parts(rest, depth)?.with_home())))
        } else {
            Err(format!("a ${{ starts no reference: {HINT}"))
        }
    }

    fn all_parts(&self) -> Vec<&Part> {
        let mut parts = Vec::new();
        for part in &self.0 {
            parts.push(part);
            if let Part::Variable(_, Some(inner)) | Part::File(inner) = part {
                parts.extend(inner.all_parts());
            }
        }
        parts
    }

    /// Every variable that evaluation might read.
    pub(crate) fn variables(&self) -> Vec<&str> {
        let parts = self.all_parts().into_iter();
        parts.filter_map(|part| if let Part::Variable(name, _) = part { Some(name.as_str()) } else { None }).collect()
    }

    /// The path of every file that evaluation might read.
    pub(crate) fn files(&self) -> Vec<&Template> {
        let parts = self.all_parts().into_iter();
        parts.filter_map(|part| if let Part::File(path) = part { Some(path) } else { None }).collect()
    }

    /// Has each `${file:…}` with a relative path start at `dir`, wherever the template is evaluated.
    pub(crate) fn anchor_files(&mut self, dir: &Path) {
        for part in &mut self.0 {
            if let Part::File(path) = part
                && let Some(Part::Text(start)) = path.0.first_mut()
            {
                *start = dir.join(&*start).to_string_lossy().into_owned();
            }
        }
    }

    /// The template as it could have been written.
    pub(crate) fn source(&self) -> String {
        let source = |part: &Part| match part {
            Part::Text(text) => text.replace("${", "$${"),
            Part::Home => "~".to_owned(),
            Part::Variable(name, None) => format!("${{{name}}}"),
            Part::Variable(name, Some(default)) => format!("${{{name}:-{}}}", default.source()),
            Part::File(path) => format!("${{file:{}}}", path.source()),
        };
        self.0.iter().map(source).collect()
    }

    /// What stands in it beside its references, and in their defaults.
    pub(crate) fn own_text(&self) -> String {
        let text = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Variable(_, Some(default)) => default.own_text(),
            Part::Home | Part::Variable(_, None) | Part::File(_) => String::new(),
        };
        self.0.iter().map(text).collect()
    }

    /// The text, if it holds no reference.
    pub(crate) fn as_literal(&self) -> Option<&str> {
        if let [Part::Text(text)] = self.0.as_slice() { Some(text) } else { None }
    }
}

fn eat(rest: &mut &str, prefix: &str) -> bool {
    rest.strip_prefix(prefix).map(|after| *rest = after).is_some()
}

/// What references are evaluated against.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub(crate) env: &'a Environment,
    /// Beats `env`, and is never secret.
    pub(crate) extra: &'a BTreeMap<String, String>,
    /// Where relative paths start.
    pub(crate) dir: &'a Path,
    /// Is told of each file that is about to be read, and may forbid it.
    pub(crate) before_read: &'a dyn Fn(&Path) -> Result<(), String>,
    /// How many bytes the references of one template may add to it.
    pub(crate) most_added: usize,
}

impl<'a> Scope<'a> {
    pub(crate) fn new(env: &'a Environment, dir: &'a Path) -> Self {
        static NONE: BTreeMap<String, String> = BTreeMap::new();
        Self { env, extra: &NONE, dir, before_read: &|_| Ok(()), most_added: MOST_ADDED_TO_SETTING }
    }

    /// Evaluates `template`, adding to `secrets` what came from a file or from a variable that is not public.
    pub(crate) fn value(&self, template: &Template, secrets: &mut Vec<String>) -> Result<OsString, String> {
        let mut value = OsString::new();
        let mut added = 0;
        for part in &template.0 {
            let expansion = match part {
                Part::Text(text) => {
                    value.push(text);
                    continue;
                }
                Part::Home => environment::home(self.env).ok_or("`~` needs HOME, which is not set")?.into(),
                Part::Variable(name, default) => self.variable(name, default.as_ref(), secrets)?,
                Part::File(path) => self.file(path, secrets)?.into(),
            };

            added += expansion.len();
            if added > self.most_added {
                return Err(format!("its ${{…}} references expand past the limit of {}", size_text(self.most_added)));
            }
            value.push(expansion);
        }
        Ok(value)
    }

    fn file(&self, path: &Template, secrets: &mut Vec<String>) -> Result<String, String> {
        let path = self.path(path)?;
        (self.before_read)(&path)?;
        let text = read_text(&path, self.most_added).map_err(|problem| format!("{}: {problem}", path.display()))?;

        let text = text.strip_suffix("\r\n").or_else(|| text.strip_suffix('\n')).unwrap_or(&text);
        secrets.push(text.to_owned());
        Ok(text.to_owned())
    }

    fn variable(&self, name: &str, default: Option<&Template>, secrets: &mut Vec<String>) -> Result<OsString, String> {
        let extra = self.extra.get(name).map(OsString::from);
        let public = extra.is_some() || environment::is_public(name);
        let value = extra.or_else(|| self.env.get(OsStr::new(name)).cloned());
        if let Some(default) = default.filter(|_| value.as_ref().is_none_or(|value| value.is_empty())) {
            return self.value(default, secrets);
        }
        let value = value.ok_or_else(|| format!("${{{name}}} is not set (set it, or write ${{{name}:-default}})"))?;
        if !public {
            secrets.push(value.to_string_lossy().into_owned());
        }
        Ok(value)
    }

    pub(crate) fn text(&self, template: &Template) -> Result<String, String> {
        self.value(template, &mut Vec::new())?.into_string().map_err(|_| "the value is not UTF-8".into())
    }

    pub(crate) fn path(&self, template: &Template) -> Result<PathBuf, String> {
        Ok(absolute(self.dir, self.nonempty(template)?))
    }

    /// An absolute path, or a bare name to look up on `PATH`.
    pub(crate) fn program(&self, template: &Template) -> Result<OsString, String> {
        let program = self.nonempty(template)?;
        Ok(if program.as_bytes().contains(&b'/') { absolute(self.dir, program).into() } else { program })
    }

    fn nonempty(&self, template: &Template) -> Result<OsString, String> {
        let value = Scope { most_added: MOST_ADDED_TO_SETTING, ..*self }.value(template, &mut Vec::new())?;
        if value.is_empty() { Err("is empty".into()) } else { Ok(value) }
    }
}
