//! An event of a scenario: a change, with its time.

use std::borrow::Cow;

use posse::{Invalid, Seconds};
use posse_wire::ChangeForm;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Map, Value};

const ACTIONS: [&str; 16] = [
    "remove-node",
    "cordon",
    "uncordon",
    "maintain",
    "cancel-maintenance",
    "label",
    "taint",
    "cancel",
    "checkpoint",
    "resize",
    "edit",
    "hold",
    "release-hold",
    "fail",
    "set-queue",
    "set-budget",
];

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct EventTable(Map<String, Value>);

impl EventTable {
    pub(super) fn read(self) -> Result<(Seconds, ChangeForm), Invalid> {
        let mut keys = self.0;
        let at = keys.remove("at").map(|at| posse_input::decode(&at).map_err(|invalid| invalid.under("at")));
        let change = ChangeForm::read(keys.into(), Some(&ACTIONS));
        let change = change.map_err(|invalid| posse_input::also_allowing(invalid, &["at", "action"]))?;
        Ok((at.ok_or_else(|| Invalid::new("the key `at` is missing"))??, change))
    }
}

impl JsonSchema for EventTable {
    fn schema_name() -> Cow<'static, str> {
        "Event".into()
    }

    fn json_schema(schemas: &mut SchemaGenerator) -> Schema {
        let at = schemas.subschema_for::<Seconds>();
        posse_wire::change_schema(schemas, &ACTIONS, Some(("at", at)))
    }
}
