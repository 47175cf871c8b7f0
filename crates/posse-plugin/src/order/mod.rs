//! The jobs that say who goes first: among queues, among a queue's gangs, and among a gang's tasks.

mod adapters;
mod gangs;
mod queues;
mod tasks;

pub(crate) use adapters::Keyed;
pub use adapters::{Maker, Makers, Order, Ranking};
pub use gangs::{GangFacts, GangOrder, OrderContext, QueuedGang, Rank};
pub use queues::{Contender, ContenderFacts, QueueOrder, QueueRank, Share};
pub use tasks::{QueuedTask, TaskFacts, TaskOrder};
