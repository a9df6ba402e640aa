//! Conversion of Rhai values to JSON, numbers and error text.

use anyhow::{Context, Result, bail, ensure};
use rhai::{Dynamic, Map, Module};
use serde_json::Value;

use super::fault::translate_type_names;
use super::record::Record;

const MAX_DEPTH: usize = 32;

pub fn register_record_formatting(module: &mut Module) {
    for name in ["to_string", "to_debug", "to_json"] {
        module
            .set_native_fn(name, |record: Record| Ok(to_json(&Dynamic::from(record)).unwrap_or_default().to_string()));
    }
}

pub fn to_json(value: &Dynamic) -> Result<Value> {
    to_json_with_depth_limit(value, MAX_DEPTH)
}

fn to_json_with_depth_limit(value: &Dynamic, remaining_depth: usize) -> Result<Value> {
    ensure!(remaining_depth > 0, "values are nested more than {MAX_DEPTH} deep");
    let map_to_json = |map: &Map| {
        map.iter().map(|(key, item)| Ok((key.as_str(), to_json_with_depth_limit(item, remaining_depth - 1)?))).collect()
    };
    if let Some(record) = value.read_lock::<Record>() {
        map_to_json(&record.to_map())
    } else if let Ok(map) = value.as_map_ref() {
        map_to_json(&map)
    } else if let Ok(array) = value.as_array_ref() {
        array.iter().map(|item| to_json_with_depth_limit(item, remaining_depth - 1)).collect()
    } else if value.is_unit() || value.is_bool() || value.is_string() || value.is_char() || to_number(value).is_ok() {
        Ok(serde_json::to_value(value)?)
    } else {
        bail!("{} is not serializable as JSON", describe_value(value))
    }
}

/// Accepts an integer or a finite float.
pub fn to_number(value: &Dynamic) -> Result<f64> {
    let number = value.as_int().map(|integer| integer as f64).or(value.as_float()).ok();
    number
        .filter(|number| number.is_finite())
        .with_context(|| format!("expected a number, got {}", describe_value(value)))
}

pub fn describe_value(value: &Dynamic) -> String {
    if value.is_unit() {
        "nothing, `()`".into()
    } else if value.is_int() || value.is_float() || value.is_bool() || value.is_string() {
        format!("the {} `{value}`", translate_type_names(value.type_name()))
    } else if value.is::<Record>() {
        "a record".into()
    } else {
        format!("a value of type {}", value.type_name())
    }
}
