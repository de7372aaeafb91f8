//! JSON, with the comments and trailing commas that editors allow.

use config::{Value, ValueKind};
use jsonc_parser::tokens::Token;
use jsonc_parser::{ParseOptions, Scanner, ScannerOptions, ast};

use super::{Table, from_json, join};
use crate::budget::{Budget, DEEPEST, line_at, too_deep, values_in};

/// Leaves errors of syntax to the parser.
pub(super) fn measure(text: &str, budget: &mut Budget) -> Result<(), String> {
    let mut scanner = Scanner::new(text, &ScannerOptions::default());
    let mut depth = 0_usize;
    while let Ok(Some(token)) = scanner.scan() {
        match token {
            Token::OpenBrace | Token::OpenBracket => {
                depth += 1;
                budget.spend_values(1)?;
            }
            Token::CloseBrace | Token::CloseBracket => depth = depth.saturating_sub(1),
            Token::String(text) => budget.spend_values(values_in(&text))?,
            Token::Word(_) | Token::Boolean(_) | Token::Number(_) | Token::Null => budget.spend_values(1)?,
            Token::Comma | Token::Colon | Token::CommentLine(_) | Token::CommentBlock(_) => {}
        }

        if depth > DEEPEST {
            return Err(too_deep(line_at(text, scanner.token_start())));
        }
    }
    Ok(())
}

pub(super) fn parse(text: &str) -> Result<Table, String> {
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &options).map_err(|error| error.to_string())?;
    let Some(root) = parsed.value else { return Ok(Table::new()) };

    match from_syntax(root, &mut Vec::new())?.kind {
        ValueKind::Table(table) => Ok(table),
        _ => Err("must hold a JSON object".into()),
    }
}

/// `path` holds the keys that lead to `value`.
fn from_syntax(value: ast::Value<'_>, path: &mut Vec<String>) -> Result<Value, String> {
    Ok(match value {
        ast::Value::StringLit(text) => text.value.into_owned().into(),
        // A tool's arguments are JSON themselves.
        ast::Value::NumberLit(number) if path.windows(2).skip(1).any(|keys| keys == ["health", "args"]) => {
            from_json(serde_json::from_str(number.value).unwrap_or_else(|_| number.value.into()))
        }
        // Kept as typed, so that `1.10` reaches a bundle as `1.10`.
        ast::Value::NumberLit(number) => number.value.into(),
        ast::Value::BooleanLit(flag) => flag.value.into(),
        ast::Value::NullKeyword(_) => Value::default(),
        ast::Value::Array(list) => {
            let items = list.elements.into_iter().map(|item| from_syntax(item, path));
            Value::new(None, ValueKind::Array(items.collect::<Result<_, _>>()?))
        }
        ast::Value::Object(object) => {
            let mut table = Table::new();
            for property in object.properties {
                let name = property.name.into_string();
                path.push(name.clone());
                if table.insert(name, from_syntax(property.value, path)?).is_some() {
                    let key = path.iter().fold(String::new(), |parent, name| join(&parent, name));
                    return Err(format!("{key}: is given twice"));
                }
                path.pop();
            }
            Value::new(None, ValueKind::Table(table))
        }
    })
}
