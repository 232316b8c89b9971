//! SlateDB, object_store and tantivy in this process, with the product's settings and nothing around them.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use object_store::{ObjectStore, ObjectStoreExt};
use slatedb::db_cache::moka::MokaCache;
use slatedb::{Db, WriteBatch};
use tantivy::collector::{Count, TopDocs};
use tantivy::query::QueryParser;
use tantivy::schema::{Field, STORED, STRING, Schema, TEXT};
use tantivy::snippet::SnippetGenerator;
use tantivy::{Searcher, TantivyDocument};

pub struct Bare {
    folder: PathBuf,
    objects: Arc<dyn ObjectStore>,
    db: Db,
}

pub struct Index(Searcher, QueryParser, Field);

impl Bare {
    pub async fn open(folder: PathBuf) -> Result<Self> {
        let objects = selvedge_link::Objects::open(&folder, None).await?.store;
        let builder = Db::builder("db", objects.clone()).with_settings(selvedge_storage::tablet_settings(true));
        Ok(Self { db: builder.with_db_cache(Arc::new(MokaCache::new()), 0).build().await?, folder, objects })
    }

    pub async fn write(&self, keys: impl Iterator<Item = String>, value: &str) -> Result<()> {
        let mut batch = WriteBatch::new();
        keys.for_each(|key| batch.put(key, value));
        self.db.write(batch).await?;
        Ok(self.db.flush().await?)
    }

    pub async fn read(&self, keys: impl Iterator<Item = String>) -> Result<()> {
        for key in keys {
            ensure!(self.db.get(key).await?.is_some());
        }
        Ok(())
    }

    pub async fn scan(&self, prefix: &str, expected: usize) -> Result<()> {
        let options = slatedb::config::ScanOptions::new().with_read_ahead_bytes(128 << 10).with_cache_blocks(true);
        let (mut rows, mut count) =
            (self.db.scan_with_options(prefix.to_owned()..format!("{prefix}~"), &options).await?, 0);
        while rows.next().await?.is_some() {
            count += 1;
        }
        ensure!(count == expected);
        Ok(())
    }

    pub async fn put(&self, content: Bytes) -> Result<()> {
        Ok(self.objects.put(&"o".into(), content.into()).await.map(drop)?)
    }

    pub async fn get(&self, size: usize) -> Result<()> {
        ensure!(self.objects.get(&"o".into()).await?.bytes().await?.len() == size);
        Ok(())
    }

    pub fn index(&self, documents: impl Iterator<Item = (String, String)>) -> Result<Index> {
        let (mut schema, folder) = (Schema::builder(), self.folder.join("index"));
        let (key, text) = (schema.add_text_field("key", STRING | STORED), schema.add_text_field("text", TEXT | STORED));
        std::fs::create_dir(&folder)?;
        let index = tantivy::Index::create_in_dir(folder, schema.build())?;
        let mut writer = index.writer_with_num_threads(1, 500_000_000)?;
        for (name, words) in documents {
            writer.add_document(tantivy::doc!(key => name, text => words))?;
        }
        writer.commit()?;
        writer.wait_merging_threads()?;
        let mut parser = QueryParser::for_index(&index, vec![text]);
        parser.set_conjunction_by_default();
        Ok(Index(index.reader()?.searcher(), parser, text))
    }
}

impl Index {
    /// The total, and the best ten with their snippets.
    pub fn search(&self, words: &str) -> Result<()> {
        let Self(searcher, parser, text) = self;
        let query = parser.parse_query(words)?;
        let (total, best) = searcher.search(&query, &(Count, TopDocs::with_limit(10).order_by_score()))?;
        let snippets = SnippetGenerator::create(searcher, &query, *text)?;
        for (_, address) in best {
            std::hint::black_box(snippets.snippet_from_doc(&searcher.doc::<TantivyDocument>(address)?).to_html());
        }
        ensure!(total >= 10);
        Ok(())
    }
}
