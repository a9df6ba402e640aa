//! The interface between the core and a policy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::view::{
    Compacting, Compaction, Crossing, FooterDetails, LastCall, Milestone, Note, Reading, Request, Section, Start,
};
use super::{Action, Envelope, Milestones, Session};
use crate::context::RestoreLimits;

/// One layer's persistent data, bound to `this` in its script.
pub type LayerData = serde_json::Map<String, serde_json::Value>;

/// The `this` of each of a policy's layers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    #[serde(rename = "memory")]
    root: LayerData,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    included: BTreeMap<String, LayerData>,
}

impl Memory {
    /// `layer` is the name of an included policy, or `None` for the root policy.
    pub fn get_layer(&self, layer: Option<&str>) -> LayerData {
        layer.map_or(Some(&self.root), |name| self.included.get(name)).cloned().unwrap_or_default()
    }

    pub fn set_layer(&mut self, layer: Option<&str>, this: LayerData) {
        match layer {
            Some(name) => drop(self.included.insert(name.into(), this)),
            None => self.root = this,
        }
    }
}

/// The methods are infallible: the implementation must handle script errors.
pub trait Policy {
    fn get_thresholds(&self, session: &Session) -> Milestones;
    fn should_auto_watch(&self, session: &Session) -> bool;
    fn get_last_call_margin(&self, reading: &Reading) -> u64;
    fn get_restore_limits(&self, session: &Session) -> RestoreLimits;
    fn get_pins(&self, session: &Session) -> Vec<String>;
    fn get_envelope(&self) -> Envelope;
    fn format_line(&self, line: Line<'_>) -> String;
    fn handle_trigger(&self, trigger: Trigger<'_>, session: &Session, memory: &mut Memory) -> Vec<Action>;
}

/// A message for the policy to format.
#[derive(Clone, Copy, Debug)]
pub enum Line<'a> {
    Status(&'a Reading),
    Start(&'a Start),
    Crossing(&'a Crossing),
    LastCall(&'a LastCall),
    Compaction(&'a Compaction),
    Missed(&'a Milestone),
    Dropped(&'a Milestone),
    Reminder(&'a str),
    Note(&'a Note),
    NoteSaved(&'a Note),
    Footer(Option<&'a Milestone>),
    FooterDetails(&'a FooterDetails),
    RestoreHeading(&'a Section),
    SubagentHalted(&'a str),
    Waiting,
    NoReadings,
    Stop,
    Unavailable,
}

/// An event that a policy can handle: each variant has an `on_*` function.
#[derive(Clone, Copy, Debug)]
pub enum Trigger<'a> {
    Reading(&'a Reading),
    Crossing(&'a Crossing),
    LastCall(&'a LastCall),
    Compacting(&'a Compacting),
    Compaction(&'a Compaction),
    Note(&'a Note),
    Request(&'a Request),
}
