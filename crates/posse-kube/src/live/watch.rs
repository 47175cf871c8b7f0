//! Lists and watches one kind of object, and says when what it has told cannot be trusted.

use std::borrow::Cow;
use std::time::Duration;

use foldhash::HashSet;
use futures_util::StreamExt;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use posse::Name;
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;
use tokio::sync::mpsc::Sender;
use tokio::sync::mpsc::error::SendError;

use crate::error::chain;
use crate::objects::{Head, Kind, Reference, VOLCANO};

const LOOK_FOR_A_CRD_EVERY: Duration = Duration::from_secs(10);
/// The server ends each watch after so long, and the client gives up on one that outlasts that. So a dead connection shows.
pub(super) const WATCH_SECONDS: u32 = 20;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3);

pub(super) enum Seen {
    Put(Reference, Box<RawValue>),
    Removed(Kind, Name),
    /// Whether all of a kind has been told, and changes are being told.
    Current(Kind, bool),
    /// Whether posse has the right to list a kind that it can do without.
    Readable(Kind, bool),
}

/// An object as its text, so that one which cannot be read costs only itself.
#[derive(Clone, Debug)]
struct Raw {
    head: Head,
    /// Has only the resource version, which is all that the watcher reads.
    metadata: ObjectMeta,
    json: Box<RawValue>,
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let head: Head = serde_json::from_str(json.get()).map_err(de::Error::custom)?;
        let resource_version = Some(head.metadata.resource_version.to_string());
        Ok(Self { head, metadata: ObjectMeta { resource_version, ..ObjectMeta::default() }, json })
    }
}

impl Resource for Raw {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::Borrowed(&resource.kind)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::Borrowed(&resource.group)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::Borrowed(&resource.version)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::Borrowed(&resource.plural)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// Ends when nobody listens.
pub(super) async fn follow(client: Client, kind: Kind, inbox: Sender<Seen>) -> Result<(), SendError<Seen>> {
    let mut follower =
        Follower { kind, version: 0, inbox, known: HashSet::default(), backoff: FIRST_BACKOFF };
    let mut was_absent = false;
    loop {
        let error = follower
            .list_and_watch(Api::all_with(client.clone(), &kind.resource(kind.versions()[follower.version])))
            .await?;
        let code = match &error {
            watcher::Error::InitialListFailed(kube::Error::Api(status))
            | watcher::Error::WatchStartFailed(kube::Error::Api(status))
            | watcher::Error::WatchError(status) => status.code,
            _ => 0,
        };
        follower.version =
            if code == 404 { (follower.version + 1) % kind.versions().len() } else { follower.version };
        if code == 404 && follower.version > 0 {
            continue;
        }
        let is_forbidden = code == 403 && kind.is_optional();
        if is_forbidden && !was_absent {
            tracing::warn!(%kind, "posse may not list these, so it schedules as if there were none");
            follower.inbox.send(Seen::Readable(kind, false)).await?;
        }
        was_absent = (code == 404 || is_forbidden)
            && ((was_absent && follower.known.is_empty()) || is_ready(&client).await);
        if was_absent {
            follower.keep_only(HashSet::default()).await?;
            tokio::time::sleep(LOOK_FOR_A_CRD_EVERY).await;
            continue;
        }
        // A watch that is taken up again gives no sign of having caught up, so every failure leads to a new list.
        follower.inbox.send(Seen::Current(kind, false)).await?;
        match code {
            410 => tracing::debug!(%kind, "the watch has expired"),
            _ => tracing::warn!(%kind, "scheduling waits for a list: {}", chain(&error)),
        }
        tokio::time::sleep(follower.backoff).await;
        follower.backoff = LONGEST_BACKOFF.min(follower.backoff * 2);
    }
}

struct Follower {
    kind: Kind,
    /// Its place among the versions of the kind.
    version: usize,
    inbox: Sender<Seen>,
    /// The keys that have been told and not removed.
    known: HashSet<Name>,
    backoff: Duration,
}

impl Follower {
    async fn list_and_watch(&mut self, api: Api<Raw>) -> Result<watcher::Error, SendError<Seen>> {
        let config = watcher::Config::default().timeout(WATCH_SECONDS);
        let config = if self.kind == Kind::Lease {
            config.fields(&format!("metadata.name={VOLCANO}"))
        } else {
            config
        };
        let (mut events, mut listed) = (watcher::watcher(api, config).boxed(), HashSet::default());
        loop {
            match events.next().await.unwrap_or(Err(watcher::Error::NoResourceVersion)) {
                Ok(Event::Init) => {}
                Ok(Event::InitApply(object)) => {
                    if listed.is_empty() {
                        self.inbox.send(Seen::Current(self.kind, false)).await?;
                    }
                    listed.insert(self.put(object).await?);
                }
                Ok(Event::InitDone) => {
                    self.inbox.send(Seen::Readable(self.kind, true)).await?;
                    self.keep_only(std::mem::take(&mut listed)).await?;
                }
                Ok(Event::Apply(object)) => {
                    self.put(object).await?;
                    self.backoff = FIRST_BACKOFF;
                }
                Ok(Event::Delete(object)) => {
                    let key = object.head.reference(self.kind, self.kind.versions()[self.version]).key();
                    self.known.remove(&key);
                    self.inbox.send(Seen::Removed(self.kind, key)).await?;
                }
                Err(error) => return Ok(error),
            }
        }
    }

    async fn put(&mut self, object: Raw) -> Result<Name, SendError<Seen>> {
        let reference = object.head.reference(self.kind, self.kind.versions()[self.version]);
        let key = reference.key();
        self.known.insert(key.clone());
        self.inbox.send(Seen::Put(reference, object.json)).await.map(|()| key)
    }

    async fn keep_only(&mut self, listed: HashSet<Name>) -> Result<(), SendError<Seen>> {
        for key in self.known.difference(&listed) {
            self.inbox.send(Seen::Removed(self.kind, key.clone())).await?;
        }
        self.known = listed;
        self.inbox.send(Seen::Current(self.kind, true)).await
    }
}

/// An API server that is starting answers 404 for a while, so a CRD counts as absent only once it is ready.
async fn is_ready(client: &Client) -> bool {
    let Ok(request) = http::Request::get("/readyz").body(Vec::new()) else { return false };
    match client.request_text(request).await {
        Err(kube::Error::Api(status)) => status.code == 403,
        answer => answer.is_ok(),
    }
}
