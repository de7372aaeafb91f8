//! A call's arguments as a `when` sees them. It must see what the bundle will see, so whatever two JSON decoders could
//! read in two ways is refused: a key that is repeated, or that differs only by case from another or from the schema's.

use cel::Value;
use cel::objects::{Key, Map};
use mesh_mcp::{fold_key, json};
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// How many parts of a schema may describe one place in the arguments.
const MOST_SUBSCHEMAS: usize = 256;

/// `text` is one JSON object, or nothing. The error follows "the arguments".
pub(crate) fn read(text: &[u8], schema: Option<&str>) -> Result<Value, String> {
    let text = if text.trim_ascii().is_empty() { b"{}" } else { text };
    let Unambiguous(value) = serde_json::from_slice(text).map_err(|error| format!("cannot be judged: {error}"))?;
    if !matches!(value, Value::Map(_)) {
        return Err("must be one JSON object".to_owned());
    }

    if let Some(schema) = schema {
        check_spelling(&[&value], vec![schema], schema)?;
    }
    Ok(value)
}

struct Unambiguous(Value);

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor).map(Self)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(Value::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(i64::try_from(number).map_or(Value::UInt(number), Value::Int))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Float(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::String(Arc::new(text.to_owned())))
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut elements: S) -> Result<Value, S::Error> {
        let mut list = Vec::new();
        while let Some(Unambiguous(element)) = elements.next_element()? {
            list.push(element);
        }
        Ok(Value::List(Arc::new(list)))
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<Value, M::Error> {
        let mut entries = Vec::new();
        while let Some((key, Unambiguous(value))) = members.next_entry::<String, _>()? {
            entries.push((key, value));
        }

        let mut keys: Vec<_> = entries.iter().map(|(key, _)| fold_key(key)).collect();
        keys.sort_unstable();
        if let Some(pair) = keys.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(M::Error::custom(format!("the key {:?} comes twice, if case is ignored", shown(&pair[0]))));
        }

        let map: HashMap<_, _> = entries.into_iter().map(|(key, value)| (Key::String(Arc::new(key)), value)).collect();
        Ok(Value::Map(Map { map: Arc::new(map) }))
    }
}

fn shown(key: &str) -> String {
    format!("{key:.80}")
}

/// What the parts of a schema say about one place.
#[derive(Default)]
struct Place<'a> {
    properties: Vec<(String, &'a str)>,
    /// The schemas of its elements, or of members that are no properties.
    others: Vec<&'a str>,
}

/// `values` are all at the place that `schemas` describe, as the elements of one array are.
fn check_spelling<'a>(values: &[&Value], schemas: Vec<&'a str>, root: &'a str) -> Result<(), String> {
    let Place { properties, others } = describe(schemas, root)?;
    let is_nested = |value: &&Value| matches!(value, Value::Map(_) | Value::List(_));
    let mut members = BTreeMap::<&str, Vec<&Value>>::new();
    let mut rest = Vec::new();

    for value in values {
        if let Value::List(elements) = value {
            rest.extend(elements.iter().filter(is_nested));
        }
        let Value::Map(object) = value else { continue };

        for (key, member) in object.map.iter() {
            let Key::String(key) = key else { continue };
            if properties.iter().any(|(name, _)| name == &**key) {
                if is_nested(&member) {
                    members.entry(key).or_default().push(member);
                }
                continue;
            }

            let folded = fold_key(key);
            if let Some((name, _)) = properties.iter().find(|(name, _)| fold_key(name) == folded) {
                return Err(format!("have {:?} where the tool's schema has {name:?}", shown(key)));
            }
            rest.extend(Some(member).filter(is_nested));
        }
    }

    for (key, values) in members {
        let schemas = properties.iter().filter(|(name, _)| name == key).map(|(_, schema)| *schema);
        check_spelling(&values, schemas.collect(), root)?;
    }
    if rest.is_empty() || others.is_empty() { Ok(()) } else { check_spelling(&rest, others, root) }
}

/// Follows references and combinations.
fn describe<'a>(mut schemas: Vec<&'a str>, root: &'a str) -> Result<Place<'a>, String> {
    let mut place = Place::default();
    let mut next = 0;

    while let Some(&schema) = schemas.get(next) {
        next += 1;
        if next > MOST_SUBSCHEMAS {
            return Err(format!("cannot be judged: the tool's schema has over {MOST_SUBSCHEMAS} parts for one value"));
        }

        for (keyword, value) in json::entries(schema).unwrap_or_default() {
            let one_or_many = || json::elements(value).unwrap_or_else(|| vec![value]);
            let by_name = || json::entries(value).unwrap_or_default();
            match keyword.as_str() {
                "properties" => place.properties.extend(by_name()),
                "items" | "prefixItems" | "additionalProperties" => place.others.extend(one_or_many()),
                "patternProperties" => place.others.extend(by_name().into_iter().map(|(_, schema)| schema)),
                "allOf" | "anyOf" | "oneOf" | "then" | "else" => schemas.extend(one_or_many()),
                "$ref" => {
                    let is_new = |target: &&str| !schemas.iter().any(|known| std::ptr::eq(*known, *target));
                    schemas.extend(resolve(value, root).filter(is_new));
                }
                _ => {}
            }
        }
    }
    Ok(place)
}

/// The part of `root` that a reference such as `"#/$defs/Item"` names.
fn resolve<'a>(reference: &str, root: &'a str) -> Option<&'a str> {
    let reference = json::string(reference)?;
    let pointer = percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?;

    let mut found = root;
    for token in pointer.split('/').skip(1) {
        found = match json::elements(found) {
            Some(elements) => elements.get(token.parse::<usize>().ok()?)?,
            None => json::member(Some(found), &token.replace("~1", "/").replace("~0", "~"))?,
        };
    }
    Some(found)
}
