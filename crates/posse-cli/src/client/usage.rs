//! `posse usage`.

use std::path::Path;

use posse::{Seconds, Time, UsageBy, UsageQuery};
use posse_sim::Simulator;
use posse_wire::period::show_instant;
use posse_wire::usage::UsageTable;

use super::Client;
use super::args::{Usage, UsageOutput};
use crate::args::Output;
use crate::error::Error;
use crate::output::{Worded, print, show};
use crate::service;

pub(crate) fn run(args: &Usage) -> Result<(), Error> {
    let by: UsageBy = posse_input::decode(&args.by.as_str().into()).map_err(Error::bad_input)?;
    let usage = match &args.scenario {
        Some(scenario) => of_scenario(scenario, by, args)?,
        None => of_server(args)?,
    };
    let instant = |time: Time| {
        if args.scenario.is_some() { Seconds::from(time).to_string() } else { show_instant(time) }
    };
    let (table, period) =
        (UsageTable::of(&usage, by), format!("from {} to {}", instant(usage.from), instant(usage.to)));
    match args.output {
        UsageOutput::Text if usage.rows.is_empty() => {
            let filters = [(" in queue", &args.queue), (" of user", &args.user)];
            let named =
                filters.into_iter().filter_map(|(what, name)| Some(format!("{what} `{}`", name.as_ref()?)));
            let named = posse_input::printable(&named.collect::<String>(), 300);
            print(|out| writeln!(out, "No gang{named} ran or waited {period}."))
        }
        UsageOutput::Text => print(|out| write!(out, "Usage {period}.\n{table}")),
        UsageOutput::Csv => print(|out| table.write_csv(out)),
        UsageOutput::Json => show(Output::Json, &Worded(usage, |_, _| Ok(()))),
    }
}

fn of_server(Usage { by, from, to, queue, user, server, .. }: &Usage) -> Result<posse::Usage, Error> {
    let filters = [("from", from), ("to", to), ("queue", queue), ("user", user)];
    let filters = filters.into_iter().filter_map(|(key, value)| Some((key, value.as_deref()?)));
    let query: Vec<(&str, &str)> = filters.chain([("by", by.as_str())]).collect();
    service::run(Client::new(server)?.get(&["usage"], &query))
}

fn of_scenario(path: &Path, by: UsageBy, args: &Usage) -> Result<posse::Usage, Error> {
    let instant = |flag: &str, text: &Option<String>| {
        let parsed = text.as_deref().map(str::parse::<Seconds>).transpose();
        parsed
            .map(|seconds| seconds.map(Time::from))
            .map_err(|invalid| Error::bad_input(format!("--{flag}: {invalid}")))
    };
    let mut query = UsageQuery::by(by).since(instant("from", &args.from)?.unwrap_or_default());
    query = instant("to", &args.to)?.into_iter().fold(query, UsageQuery::until);
    query = args.queue.iter().map(String::as_str).fold(query, UsageQuery::queue);
    query = args.user.iter().map(String::as_str).fold(query, UsageQuery::user);
    let simulator = Simulator::new().registry(posse_extender::registry());
    Ok(simulator.run_with_usage(&simulator.scenario(path)?, query)?.1)
}
