//! Tokens with scopes. Only their digests are kept, so a copy of the record lets nobody in.

use posse_http::extend::{Scope, TokenDigest};

use super::{Store, from_json, to_json};

impl Store {
    /// By name.
    pub(crate) fn tokens(&self) -> rusqlite::Result<Vec<(String, TokenDigest, Scope)>> {
        self.rows("SELECT name, digest, scope FROM tokens ORDER BY name", [], |row| {
            Ok((row.get(0)?, row.get(1)?, from_json(row, 2)?))
        })
    }

    /// `None` revokes the token of this name.
    pub(crate) fn put_token(
        &mut self,
        name: &str,
        token: Option<&(TokenDigest, Scope)>,
    ) -> rusqlite::Result<()> {
        match token {
            Some((digest, scope)) => {
                self.run("REPLACE INTO tokens VALUES (?, ?, ?)", (name, digest, to_json(scope)?))
            }
            None => self.run("DELETE FROM tokens WHERE name = ?", [name]),
        }
    }
}
