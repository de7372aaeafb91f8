//! A rule's `when`: parsed as CEL, and checked for the mistakes that would otherwise show only at a call.

use std::sync::Arc;

use cel::common::ast::{EntryExpr, Expr, operators};
use cel::{IdedExpr, Program};

const VARIABLES: [&str; 5] = ["caller", "groups", "tool", "args", "annotations"];
const TYPES: [&str; 10] = ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];
const LONGEST: usize = 4096;
/// Evaluation recurses as deep as this, on the thread that serves calls.
const DEEPEST: usize = 32;
/// The parser recurses for each operator of a chain, which a usual stack does not hold. Only what it uses is memory.
const PARSER_STACK: usize = 128 * 1024 * 1024;

/// A rule's `when`, parsed.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Condition {
    pub source: String,
    pub program: Arc<Program>,
    /// How many loops it has inside each other. A macro such as `all` is one, and so is `in`, unless on a written list.
    pub loops: u32,
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Condition {}

impl Condition {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("is longer than {LONGEST} bytes"));
        }

        let (program, loops) = std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, || compile(text));
            let parser = parser.map_err(|error| format!("cannot be parsed, for want of a thread: {error}"))?;
            parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        Ok(Self { source: text.to_owned(), program: Arc::new(program), loops })
    }
}

fn compile(text: &str) -> Result<(Program, u32), String> {
    let program = Program::compile(text).map_err(|errors| match errors.errors.first() {
        Some(error) => format!("is no CEL: {:.200} (line {}, column {})", error.msg, error.pos.0, error.pos.1),
        None => "is no CEL".to_owned(),
    })?;
    let loops = check(program.expression(), &[], 0)?;
    Ok((program, loops))
}

/// A misspelt variable would fail at every call, and so grant nothing without a word. `bound` are those of macros.
/// Returns [`Condition::loops`].
fn check(expression: &IdedExpr, bound: &[&str], depth: usize) -> Result<u32, String> {
    if depth > DEEPEST {
        return Err(format!("has more than {DEEPEST} operations inside each other"));
    }

    let mut bound = bound.to_vec();
    let parts: Vec<&IdedExpr> = match &expression.expr {
        Expr::Ident(name) => return check_variable(name, &bound).map(|()| 0),
        Expr::Literal(_) | Expr::Unspecified => Vec::new(),
        Expr::Select(select) => vec![&select.operand],
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => map.entries.iter().flat_map(|entry| parts_of_entry(&entry.expr)).collect(),
        Expr::Struct(object) => object.entries.iter().flat_map(|entry| parts_of_entry(&entry.expr)).collect(),
        Expr::Comprehension(each) => {
            let before = check(&each.iter_range, &bound, depth + 1)?;
            bound.push(&each.iter_var);
            bound.extend(each.iter_var2.as_deref());
            return Ok(before.max(1 + check(&each.loop_step, &bound, depth + 1)?));
        }
    };

    let mut loops = u32::from(is_search(&expression.expr));
    for part in parts {
        loops = loops.max(check(part, &bound, depth + 1)?);
    }
    Ok(loops)
}

fn is_search(expression: &Expr) -> bool {
    let Expr::Call(call) = expression else { return false };
    call.func_name == operators::IN && !matches!(call.args.last().map(|within| &within.expr), Some(Expr::List(_)))
}

fn parts_of_entry(entry: &EntryExpr) -> Vec<&IdedExpr> {
    match entry {
        EntryExpr::StructField(field) => vec![&field.value],
        EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
    }
}

fn check_variable(name: &str, bound: &[&str]) -> Result<(), String> {
    // The variables that macros make for themselves begin with `@`.
    if name.starts_with('@') || VARIABLES.contains(&name) || TYPES.contains(&name) || bound.contains(&name) {
        return Ok(());
    }
    Err(format!("uses `{name}`, but the variables are {}; a string needs quotes", VARIABLES.join(", ")))
}
