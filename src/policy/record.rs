//! Read-only records passed to a policy. An unknown field is an error, whereas a Rhai map would return `()`.

use std::rc::Rc;

use rhai::{Dynamic, ImmutableString, Map, Module};
use serde::Serialize;

use super::fault::{ScriptResult, build_unknown_field_error};
use crate::watch::Session;
use crate::watch::view::Reading;

#[derive(Clone)]
pub struct Record {
    name: ImmutableString,
    fields: Rc<dyn Fields>,
}

pub trait Fields {
    fn to_map(&self) -> Map;
    fn get(&self, name: &str) -> Option<Dynamic>;
}

impl Fields for Map {
    fn to_map(&self) -> Map {
        self.clone()
    }

    fn get(&self, name: &str) -> Option<Dynamic> {
        Map::get(self, name).cloned()
    }
}

/// Every turn passes a `Reading` and its `Session` to the policy, which reads few of their fields, so both are
/// converted lazily, per field. An unlisted field falls back to the slower `to_map`.
macro_rules! lazy_fields {
    ($($type:ident { $($field:ident),* } $($name:literal => $special:expr),*;)*) => {
        $(impl Fields for $type {
            fn to_map(&self) -> Map {
                to_dynamic("", self).try_cast::<Record>().map(|record| record.to_map()).unwrap_or_default()
            }

            fn get(&self, name: &str) -> Option<Dynamic> {
                match name {
                    $(stringify!($field) => Some(to_dynamic(name, &self.$field)),)*
                    $($name => Some($special(self)),)*
                    _ => self.to_map().remove(name),
                }
            }
        })*
        const LAZY_FIELDS: &[&str] = &[$($(stringify!($field),)* $($name,)*)*];
    };
}

lazy_fields! {
    Reading {
        tokens, window, percent, remaining, added, pending, room, growth, turn, at, idle, stale,
        turns_to_compaction, note_age, usage, tools, largest
    } "session" => |reading: &Reading| create_lazy_record("session", &reading.session);
    Session {
        id, cwd, host, model, window, compact_at, subagent, observed, unattended, agent_type, compactions, spent, cost,
        quota
    } "can_hold" => |session: &Session| Dynamic::from_bool(session.abilities.hold);
}

impl Record {
    pub fn to_map(&self) -> Map {
        self.fields.to_map()
    }

    fn get_field(&self, field: &str) -> ScriptResult {
        let unknown = || {
            build_unknown_field_error(
                &self.name,
                field,
                &Vec::from_iter(self.to_map().keys().map(|name| name.as_str())),
            )
        };
        self.fields.get(field).ok_or_else(|| unknown().into())
    }
}

pub fn register_record_type(module: &mut Module) {
    module.set_custom_type::<Record>("record");
    // For a property without a getter, Rhai falls back to the indexer, but only after a slow lookup.
    module.set_indexer_get_fn(|record: &mut Record, field: ImmutableString| record.get_field(&field));
    for field in LAZY_FIELDS {
        module.set_getter_fn(field, |record: &mut Record| record.get_field(field));
    }
}

/// `name` identifies the record in fault messages.
pub fn create_lazy_record(name: &str, value: &(impl Fields + Clone + 'static)) -> Dynamic {
    Dynamic::from(Record { name: name.into(), fields: Rc::new(value.clone()) })
}

/// Converts `value`, turning maps into records and integral floats into integers (`75`, not `75.0`).
pub fn to_dynamic(name: &str, value: &impl Serialize) -> Dynamic {
    normalize_value(name, rhai::serde::to_dynamic(value).unwrap_or_default())
}

fn normalize_value(name: &str, value: Dynamic) -> Dynamic {
    if let Ok(float) = value.as_float() {
        return if float.fract() == 0.0 { Dynamic::from_int(float as i64) } else { value };
    }
    if value.is_array() {
        return value.into_array().into_iter().flatten().map(|item| normalize_value(name, item)).collect();
    }
    if !value.is_map() {
        return value;
    }
    let mut fields = value.try_cast::<Map>().unwrap_or_default();
    fields.iter_mut().for_each(|(name, field)| *field = normalize_value(name, field.take()));
    Dynamic::from(Record { name: name.into(), fields: Rc::new(fields) })
}
