//! `posse what-if`.

use std::path::PathBuf;

use indicatif::ProgressBar;
use posse::{Config, Invalid, Seconds, Time};
use posse_input::{Document, Source};
use posse_wire::period::parse_start;
use posse_wire::text::count;
use posse_wire::views::Comparison;
use posse_wire::what_if::{NodesFor, NodesLike, WhatIfForm};
use serde_json::{Map, Value, json};

use crate::args::{Common, Output, Server};
use crate::client::args::pair;
use crate::client::{self, file, maintenance};
use crate::error::Error;
use crate::output::{print, show, warn};
use crate::{kube, simulate};

const CHANGES: &str = "What to try";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub(crate) struct Args {
    /// A scenario, or with --kube a dump, in place of asking a server
    file: Option<PathBuf>,
    /// Read the output of `kubectl get ... -A -o json`
    #[arg(long, requires = "file")]
    kube: bool,
    /// The scenario's instant at which to ask [default: its `until`, or else its last arrival or event]
    #[arg(long, value_name = "TIME", requires = "file", conflicts_with = "kube")]
    until: Option<Seconds>,
    /// The configuration that the scenario or the dump runs on, before any change
    #[arg(long, value_name = "FILE", requires = "file")]
    base_config: Option<PathBuf>,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    common: Common,
    /// Add N nodes like this one; may be repeated
    #[arg(long, value_name = "NODE=N", value_parser = pair, group = "change", help_heading = CHANGES)]
    add_nodes: Vec<(String, String)>,
    /// Replace whole keys of a queue, written as in TOML: research 'guarantee = { gpu = 64 }'; may be repeated
    #[arg(long, num_args = 2, value_names = ["QUEUE", "KEYS"], group = "change", help_heading = CHANGES)]
    set_queue: Vec<String>,
    /// Add a maintenance window for a node, or for labels such as rack=r1,ib=a
    #[arg(long, value_name = "NODES", requires_all = ["from", "to"], group = "change", help_heading = CHANGES)]
    maintain: Option<String>,
    /// When it begins: 2027-03-02T08:00 (UTC), or 2h for two hours from now. In a scenario, a time on its clock
    #[arg(long, value_name = "TIME", requires = "maintain", help_heading = CHANGES)]
    from: Option<String>,
    /// When it ends
    #[arg(long, value_name = "TIME", requires = "maintain", help_heading = CHANGES)]
    to: Option<String>,
    /// Add a file's gang, or its nodes and gangs, as `posse submit` would
    #[arg(long, value_name = "FILE", group = "change", help_heading = CHANGES)]
    submit: Option<PathBuf>,
    /// Replace the whole configuration
    #[arg(long, value_name = "FILE", group = "change", help_heading = CHANGES)]
    config: Option<PathBuf>,
    /// Apply a file with the keys of POST /v1/what-if, such as `changes`
    #[arg(long, value_name = "FILE", group = "change", help_heading = CHANGES)]
    changes: Option<PathBuf>,
    /// Find the fewest nodes that would start this gang in time
    #[arg(long, value_name = "GANG", requires = "like", group = "change", help_heading = CHANGES)]
    nodes_for: Option<String>,
    /// The node that those are like
    #[arg(long, value_name = "NODE", requires = "nodes_for", help_heading = CHANGES)]
    like: Option<String>,
    /// The time by which it should start, as for --from [default: within a minute]
    #[arg(long, value_name = "TIME", requires = "nodes_for", help_heading = CHANGES)]
    by: Option<String>,
}

/// How the flags' times are read.
#[derive(Clone, Copy)]
enum Clock {
    Wall { now: Time },
    Scenario { now: Time },
}

impl Clock {
    fn read(self, flag: &str, text: Option<&str>) -> Result<Seconds, Invalid> {
        let time = match (self, text) {
            (Self::Wall { now } | Self::Scenario { now }, None) => {
                Ok((now + std::time::Duration::from_mins(1)).into())
            }
            (Self::Wall { now }, Some(text)) => parse_start(text, now).map(Seconds::from),
            (Self::Scenario { .. }, Some(text)) => text.parse(),
        };
        time.map_err(|invalid| Invalid::new(format!("--{flag}: {invalid}")))
    }
}

pub(crate) fn run(args: &Args) -> Result<(), Error> {
    let mut form = args.read_files()?;
    let answer = match &args.file {
        None => {
            args.add_flags(&mut form, Clock::Wall { now: Time::now() }).map_err(Error::bad_input)?;
            client::what_if(&form, &args.server)?
        }
        Some(path) if args.kube => {
            let dump = kube::dump(path.clone(), Vec::new(), args.base_config.as_deref(), &args.common);
            let question =
                |now| args.add_flags(&mut form, Clock::Wall { now }).and_then(|()| form.build(true));
            Comparison::of(&dump.what_if(args.config.clone(), question)?)
        }
        Some(path) => {
            let simulator =
                simulate::simulator(args.base_config.as_deref(), &args.common, &ProgressBar::hidden())?;
            let scenario = simulate::load(&simulator, path, args.until)?;
            let question = args
                .add_flags(&mut form, Clock::Scenario { now: scenario.present() })
                .and_then(|()| form.build(false));
            Comparison::of(&simulator.what_if(&scenario, question.map_err(Error::bad_input)?)?)
        }
    };
    warn(answer.warnings());
    if let (Some(NodesFor { gang, like, .. }), Output::Text) = (&form.nodes_for, args.common.output) {
        let line = match answer.nodes_needed() {
            Some(0) => format!("{gang} starts in time with no more nodes."),
            Some(nodes) => {
                format!("{gang} would start in time with {} like {like}.", count(nodes as usize, "more node"))
            }
            None => format!("No number of nodes like {like} would start {gang} in time."),
        };
        print(|out| writeln!(out, "{}", posse_input::printable(&line, 2000)))?;
    }
    show(args.common.output, &answer)
}

impl Args {
    /// Each file is checked by itself, so that an error has its line.
    fn read_files(&self) -> Result<WhatIfForm, Error> {
        let mut form = WhatIfForm::default();
        if let Some(path) = &self.changes {
            let document = posse_wire::read_document(path)?;
            form = document.decode()?;
            if form.is_empty() {
                return Err(Error::bad_input(format!("{}: it holds no change", path.display())));
            }
            form.build(true).map(drop).map_err(|invalid| document.locate(&invalid))?;
        }
        if let Some(path) = &self.submit {
            let file = file::read(path)?;
            warn(&file.warnings);
            form.nodes.extend(file.nodes.into_iter().map(Value::Object));
            form.gangs.extend(file.gangs.into_iter().map(Value::Object));
        }
        if let Some(path) = self.config.as_ref().filter(|_| !self.kube) {
            let document = Document::toml(Source::read(path)?);
            document.decode::<Config>().map(drop)?;
            form.config = Some(document.decode()?);
        }
        if self.kube && form.config.is_some() {
            return Err(Error::bad_input("with --kube, give the configuration as --config FILE"));
        }
        Ok(form)
    }

    fn add_flags(&self, form: &mut WhatIfForm, clock: Clock) -> Result<(), Invalid> {
        for (node, count) in &self.add_nodes {
            let count = count
                .trim()
                .parse()
                .map_err(|_| Invalid::new(format!("--add-nodes: `{count}` is not a number of nodes")))?;
            form.nodes_like.push(NodesLike { node: node.into(), count });
        }
        for [queue, text] in self.set_queue.as_chunks().0 {
            let document = Document::toml(Source::new("--set-queue", text));
            let mut keys: Map<String, Value> = document.decode().map_err(Invalid::new)?;
            keys.extend([("action".to_owned(), json!("set-queue")), ("queue".to_owned(), json!(queue))]);
            posse_wire::ChangeForm::read(keys.clone().into(), None)
                .map_err(|invalid| Invalid::new(document.locate(&invalid)))?;
            form.changes.push(keys.into());
        }
        if let Some(nodes) = &self.maintain {
            let mut window = maintenance::nodes(nodes)?;
            window["action"] = json!("maintain");
            window["from"] = json!(clock.read("from", self.from.as_deref())?);
            window["until"] = json!(clock.read("to", self.to.as_deref())?);
            form.changes.push(window);
        }
        if let (Some(gang), Some(like)) = (&self.nodes_for, &self.like) {
            form.nodes_for = Some(NodesFor {
                gang: gang.into(),
                like: like.into(),
                by: clock.read("by", self.by.as_deref())?,
            });
        }
        Ok(())
    }
}
