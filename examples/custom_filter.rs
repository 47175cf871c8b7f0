//! A filter of your own, with typed arguments: it keeps GPU tasks off nodes with too many ECC errors.

use posse::plugin::{Ask, Context, Filter, Plugin, PluginResult, Verdict, Verdicts};
use posse::{Cause, Config, Gang, Node, Outcome, Posse, Requirement, Role};
use serde::Deserialize;

const CONFIG: &str = r#"
topology.levels = ["ib"]

[[tiers]]
plugins = [{ name = "ecc", max_errors = 10 }, "binpack"]
"#;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Ecc {
    max_errors: i64,
}

impl Filter for Ecc {
    fn filter(&mut self, cx: &Context<'_>, ask: &Ask, verdicts: &mut Verdicts) -> PluginResult {
        let worn = cx.cluster().matching(&Requirement::above("ecc-errors", self.max_errors), ask.nodes());
        verdicts.set_all(&worn, Verdict::Never(Cause::new("worn out")));
        Ok(())
    }
}

fn ecc(filter: Ecc) -> PluginResult<Plugin> {
    // The answer is the same for every GPU task, so the key is empty and each node is judged once.
    Ok(Plugin::new().filter(filter).only(|task| task.needs().requests().devices().is_some()).key(|_, _| {}))
}

fn main() -> Result<(), posse::Error> {
    let posse = Posse::builder().config(Config::from_toml(CONFIG)?).register("ecc", ecc).start().wait()?;
    let nodes = [("a-0", "a", "0"), ("a-1", "a", "37"), ("b-0", "b", "2"), ("b-1", "b", "0")];
    let node =
        |(name, ib, errors)| Node::new(name).resource("gpu", 8).label("ib", ib).label("ecc-errors", errors);
    posse.upsert_nodes(nodes.map(node)).wait()?;

    for replicas in [2, 3] {
        let gang =
            Gang::new("train").within("ib").role(Role::new("worker").replicas(replicas).request("gpu", 8));
        match posse.dry_run(gang).wait()?.outcome {
            Outcome::Fits(tasks) => println!("{replicas} workers fit: {tasks:?}"),
            Outcome::Waits(reason) => println!("{replicas} workers would wait: {reason}"),
            _ => {}
        }
    }
    posse.shutdown().wait()
}
