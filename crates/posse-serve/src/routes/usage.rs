use std::sync::Arc;

use axum::Json;
use axum::http::Method;
use axum::response::IntoResponse;
use futures_util::FutureExt;
use posse::{Invalid, Time, Usage, UsageBy, UsageQuery};
use posse_engine::api::{Spell, UsageSum};
use posse_http::extend::{Answer, Api, Operation, Params, Problem, Runtime, StoredUsage, UsageChart, refuse};
use posse_wire::period::parse_instant;

use super::AtDesk;
use crate::desk::Desk;
use crate::store::SpellRange;

pub(super) fn add(api: Api) -> Api {
    let about = Operation::new(Method::GET, "/v1/usage", "Sum up what gangs have used, lost and waited")
        .query("by", "What each row stands for. Default: `queue`.", &["queue", "user", "gang"])
        .query(
            "from",
            "A date or time in ISO 8601, Unix seconds, or a length such as `7d` for so long ago.",
            &[],
        )
        .query("to", "The same for the end, which is not included. Default: now.", &[])
        .query("queue", "Only this queue, and those below it.", &[])
        .query("user", "Only this user.", &[]);
    api.route(about.json::<Usage>(200), usage)
}

/// With the start of its period.
fn read_query(params: &Params) -> Result<(UsageQuery, Time), Problem> {
    let now = Time::now();
    let instant =
        |key| params.text(key).map(|text| parse_instant(text, now).map_err(|invalid| refuse(key, invalid)));
    let (from, to) = (instant("from").transpose()?.unwrap_or_default(), instant("to").transpose()?);
    if to.is_some_and(|to| to < from) {
        return Err(refuse("to", Invalid::new("it is before `from`")));
    }
    let by = params.text("by").map(|by| posse_input::decode::<UsageBy>(&by.into())).transpose();
    let mut query =
        UsageQuery::by(by.map_err(|invalid| refuse("by", invalid))?.unwrap_or_default()).since(from);
    query = to.into_iter().fold(query, UsageQuery::until);
    query = params.text("queue").into_iter().fold(query, UsageQuery::queue);
    Ok((params.text("user").into_iter().fold(query, UsageQuery::user), from))
}

async fn usage(desk: AtDesk, runtime: Runtime, params: Params) -> Answer {
    let (mut query, from) = read_query(&params)?;
    if query.is_for_one_queue() {
        query = query.within(&runtime.posse().queues().await?);
    }
    let range = desk.read(move |store, _| store.spell_range(from)).await?;
    let mut sum = UsageSum::new(query, range.kept_from, range.now);
    each_spell(&desk, range, |spell| sum.add(spell)).await?;
    Ok(Json(sum.finish()).into_response())
}

/// Lets the dashboard draw usage from the database, which outlasts a restart.
pub(super) fn for_dashboard(desk: Desk) -> StoredUsage {
    StoredUsage(Arc::new(move |chart| fill(desk.clone(), chart).boxed()))
}

async fn fill(desk: Desk, mut chart: UsageChart) -> Result<UsageChart, Problem> {
    let (from, _) = chart.period();
    let range = desk.read(move |store, _| store.spell_range(from)).await?;
    chart.set_kept_from(range.kept_from);
    let add = |spell: &Spell| {
        let thousandths = spell.uses.get(chart.resource()).copied().unwrap_or(0.0);
        chart.add(&spell.queue, spell.from, spell.to, thousandths / 1000.0);
    };
    each_spell(&desk, range, add).await?;
    Ok(chart)
}

async fn each_spell(desk: &Desk, range: SpellRange, mut visit: impl FnMut(&Spell)) -> Result<(), Problem> {
    range.open.open_spells(range.now).for_each(|spell| visit(&spell));
    let (mut first, last) = range.ids.into_inner();
    while first <= last {
        let spells = desk.read(move |store, _| store.spells(first..=last)).await?;
        first = spells.last().map_or(last, |(id, _)| *id) + 1;
        spells.iter().for_each(|(_, spell)| visit(spell));
    }
    Ok(())
}
