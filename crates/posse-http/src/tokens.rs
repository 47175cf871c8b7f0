//! Tokens that may do less than the server's own.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use posse::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::watch;

/// What a token may do. Each may read the status routes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "scope", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Scope {
    /// It reads everything, and changes nothing.
    Read {},
    /// It submits gangs as one user, and changes only that user's.
    User {
        /// The user.
        user: Name,
        /// The group that its gangs are charged to.
        #[serde(skip_serializing_if = "Option::is_none")]
        group: Option<Name>,
        /// The queues that it may use. Default: all.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        queues: Vec<Name>,
    },
    /// It acts for one node, and tells of the tasks there.
    Node {
        /// The node.
        node: Name,
    },
    /// It does everything.
    Admin {},
}

/// What a request's token may do. A request has none where no token is asked for.
#[derive(Clone)]
pub struct Grant {
    /// That scope.
    pub scope: Scope,
    /// It closes when the token is revoked.
    pub(crate) lasts: Option<watch::Receiver<()>>,
}

/// All that is kept of a token.
pub type TokenDigest = [u8; 32];

/// The tokens that a [`Server`](crate::Server) accepts beside its own. Clones share them.
#[derive(Clone, Default)]
pub struct Tokens(Arc<RwLock<HashMap<TokenDigest, Known>>>);

struct Known {
    scope: Scope,
    lasts: watch::Sender<()>,
}

/// A token that nobody has had.
pub fn new_token() -> String {
    format!("posse_{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple())
}

/// A token is random and long, so one round of SHA-256 is enough.
pub fn digest(token: &str) -> TokenDigest {
    Sha256::digest(token).into()
}

/// Makes these the tokens. The event streams of any other end.
pub fn replace_tokens(tokens: &Tokens, all: Vec<(TokenDigest, Scope)>) {
    let mut known = tokens.0.write().unwrap_or_else(PoisonError::into_inner);
    let mut before = std::mem::take(&mut *known);
    for (digest, scope) in all {
        known.insert(
            digest,
            before.remove(&digest).unwrap_or_else(|| Known { scope, lasts: watch::Sender::new(()) }),
        );
    }
}

impl Tokens {
    pub(crate) fn grant(&self, token: &str) -> Option<Grant> {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner);
        known
            .get(&digest(token))
            .map(|known| Grant { scope: known.scope.clone(), lasts: Some(known.lasts.subscribe()) })
    }
}

impl std::fmt::Debug for Tokens {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tokens").finish_non_exhaustive()
    }
}
