//! A gang order of your own: each project's first gang goes before any project's second.

use std::collections::{BTreeSet, HashMap};

use posse::plugin::{GangOrder, NoArguments, OrderContext, Plugin, PluginResult, QueuedGang, Rank};
use posse::{Change, Config, Gang, GangState, Name, Node, Posse, Role};

const CONFIG: &str = r#"
[queues.research]
order = ["round-robin"]
"#;

/// The numbers of each project's gangs, running or not.
#[derive(Clone, Default)]
struct RoundRobin(HashMap<Option<Name>, BTreeSet<u64>>);

impl RoundRobin {
    fn project_of(&mut self, gang: &QueuedGang) -> &mut BTreeSet<u64> {
        self.0.entry(gang.info().annotations().get("project").cloned()).or_default()
    }
}

impl GangOrder for RoundRobin {
    fn rank(&mut self, _: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult<Rank> {
        Ok(Rank::new(self.project_of(gang).range(..gang.number()).count() as i64))
    }

    fn add(&mut self, _: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult {
        self.project_of(gang).insert(gang.number());
        Ok(())
    }

    fn remove(&mut self, cx: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult {
        let project = self.project_of(gang);
        project.remove(&gang.number());
        // The project's later gangs each move up a place.
        project.range(gang.number()..).for_each(|later| cx.rerank(*later));
        self.0.retain(|_, gangs| !gangs.is_empty());
        Ok(())
    }
}

fn main() -> Result<(), posse::Error> {
    let round_robin = |_: NoArguments| Ok(Plugin::new().gang_order(RoundRobin::default()));
    let builder = Posse::builder().config(Config::from_toml(CONFIG)?).register("round-robin", round_robin);
    let posse = builder.start().wait()?;
    posse.upsert_nodes([Node::new("n").resource("gpu", 2)]).wait()?;

    let gang = |(name, project)| {
        Gang::new(name)
            .queue("research")
            .annotate("project", project)
            .role(Role::new("main").request("gpu", 1))
    };
    let gangs = [("sweep-1", "sweep"), ("sweep-2", "sweep"), ("sweep-3", "sweep"), ("paper", "paper")];
    posse.apply(gangs.map(gang).map(Change::submit)).wait()?;
    posse.idle().wait()?;

    for (name, _) in gangs {
        println!("{name} is {}", posse.status(name)?.state);
    }
    assert_eq!(posse.status("paper")?.state, GangState::Running);
    posse.shutdown().wait()
}
