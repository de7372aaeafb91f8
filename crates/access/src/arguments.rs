//! A call's arguments as a `when` sees them. It must see what the bundle will see, so whatever two JSON decoders could
//! read in two ways is refused: a key that is repeated, or that differs only by case from another or from the schema's.

use cel::common::types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt};
use cel::common::value::Val;
use mesh_mcp::{fold_key, json};
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

/// How many parts of a schema may describe one place in the arguments.
const MOST_SUBSCHEMAS: usize = 256;

/// JSON in which no object has a key twice. Its strings are borrowed from the text where they can be.
pub(crate) enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    UInt(u64),
    Float(f64),
    String(Cow<'a, str>),
    List(Vec<Self>),
    Map(Vec<(Cow<'a, str>, Self)>),
}

/// `text` is one JSON object, or nothing. The error follows "the arguments".
pub(crate) fn read<'a>(text: &'a [u8], schema: Option<&str>) -> Result<Value<'a>, String> {
    let text = if text.trim_ascii().is_empty() { b"{}" } else { text };
    let value = serde_json::from_slice(text).map_err(|error| format!("cannot be judged: {error}"))?;
    if !matches!(value, Value::Map(_)) {
        return Err("must be one JSON object".to_owned());
    }

    if let Some(schema) = schema {
        check_spelling(&[&value], vec![schema], schema)?;
    }
    Ok(value)
}

impl<'a> Value<'a> {
    /// The length of the longest array or object in it.
    pub(crate) fn widest(&self) -> usize {
        match self {
            Self::List(elements) => elements.iter().map(Self::widest).fold(elements.len(), usize::max),
            Self::Map(members) => members.iter().map(|(_, member)| member.widest()).fold(members.len(), usize::max),
            _ => 0,
        }
    }

    pub(crate) fn into_cel(self) -> Box<dyn Val + 'a> {
        match self {
            Self::Null => Box::new(CelNull),
            Self::Bool(flag) => Box::new(CelBool::from(flag)),
            Self::Int(number) => Box::new(CelInt::from(number)),
            Self::UInt(number) => Box::new(CelUInt::from(number)),
            Self::Float(number) => Box::new(CelDouble::from(number)),
            Self::String(text) => Box::new(CelString::from(text)),
            Self::List(elements) => {
                Box::new(CelList::from(elements.into_iter().map(Self::into_cel).collect::<Vec<_>>()))
            }
            Self::Map(members) => {
                let members =
                    members.into_iter().map(|(key, member)| (CelMapKey::String(key.into()), member.into_cel()));
                Box::new(CelMap::from(members.collect::<HashMap<_, _>>()))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Value<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value<'de>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Self::Value, E> {
        Ok(Value::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Value::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(i64::try_from(number).map_or(Value::UInt(number), Value::Int))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
        Ok(Value::Float(number))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Value::String(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Value::String(text.to_owned().into()))
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut elements: S) -> Result<Self::Value, S::Error> {
        let mut list = Vec::new();
        while let Some(element) = elements.next_element()? {
            list.push(element);
        }
        Ok(Value::List(list))
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<Self::Value, M::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = members.next_entry()? {
            let Value::String(key) = key else { return Err(M::Error::custom("a key is no string")) };
            entries.push((key, value));
        }

        let mut keys: Vec<_> = entries.iter().map(|(key, _)| fold_key(key)).collect();
        keys.sort_unstable();
        if let Some(pair) = keys.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(M::Error::custom(format!("the key {:?} comes twice, if case is ignored", shown(&pair[0]))));
        }
        Ok(Value::Map(entries))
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
fn check_spelling<'a>(values: &[&Value<'_>], schemas: Vec<&'a str>, root: &'a str) -> Result<(), String> {
    let Place { properties, others } = describe(schemas, root)?;
    let is_nested = |value: &&Value<'_>| matches!(value, Value::Map(_) | Value::List(_));
    let mut members = BTreeMap::<&str, Vec<&Value<'_>>>::new();
    let mut rest = Vec::new();

    for value in values {
        if let Value::List(elements) = value {
            rest.extend(elements.iter().filter(is_nested));
        }
        let Value::Map(object) = value else { continue };

        for (key, member) in object {
            if properties.iter().any(|(name, _)| name == key) {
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
