//! Ranks documents for a query by BM25. Knows nothing of tools.

use super::terms::terms;
use std::collections::HashMap;

/// BM25's usual constants: how soon repeating a term stops counting, and how much a long document is marked down.
const K1: f32 = 1.2;
const B: f32 = 0.75;

/// How often each term occurs.
#[derive(Default)]
pub(super) struct Document(HashMap<String, f32>);

impl Document {
    /// Each of the text's terms counts `weight` times.
    pub(super) fn add(&mut self, text: &str, weight: f32) {
        for term in terms(text) {
            *self.0.entry(term).or_default() += weight;
        }
    }
}

/// A document that has a term, and what the term adds to its score.
struct Posting {
    document: u32,
    score: f32,
}

pub(super) struct Ranking {
    postings: HashMap<String, Vec<Posting>>,
    documents: usize,
}

impl Ranking {
    /// Every score is worked out here, so that a query only adds them up.
    pub(super) fn new(documents: impl IntoIterator<Item = Document>) -> Self {
        let mut postings = HashMap::<_, Vec<_>>::new();
        let mut lengths = Vec::new();
        for (document, Document(frequencies)) in (0..).zip(documents) {
            lengths.push(frequencies.values().sum::<f32>());
            for (term, frequency) in frequencies {
                postings.entry(term).or_default().push(Posting { document, score: frequency });
            }
        }

        let total = lengths.len() as f32;
        let average_length = lengths.iter().sum::<f32>() / total;
        for list in postings.values_mut() {
            let having = list.len() as f32;
            let rarity = (1.0 + (total - having + 0.5) / (having + 0.5)).ln();

            for posting in list.iter_mut() {
                let frequency = posting.score;
                let length = lengths[posting.document as usize] / average_length;
                posting.score = rarity * frequency * (K1 + 1.0) / (frequency + K1 * (1.0 - B + B * length));
            }
            list.shrink_to_fit();
        }
        Self { postings, documents: lengths.len() }
    }

    /// The numbers of the best documents that share a term with the query. Of equal ones, the earlier comes first.
    pub(super) fn best(&self, query: &str, limit: usize) -> Vec<usize> {
        let mut terms = terms(query);
        terms.sort_unstable();
        terms.dedup();

        let mut scores = vec![0.0; self.documents];
        for list in terms.iter().filter_map(|term| self.postings.get(term)) {
            for posting in list {
                scores[posting.document as usize] += posting.score;
            }
        }

        let mut best = Vec::with_capacity(limit + 1);
        let mut to_beat = 0.0;
        for (document, &score) in scores.iter().enumerate() {
            if score <= to_beat {
                continue;
            }
            best.insert(best.partition_point(|&other: &usize| scores[other] >= score), document);
            best.truncate(limit);
            if let Some(&last) = best.last().filter(|_| best.len() == limit) {
                to_beat = scores[last];
            }
        }
        best
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    fn ranking(texts: &[impl AsRef<str>]) -> Ranking {
        Ranking::new(texts.iter().map(|text| {
            let mut document = Document::default();
            document.add(text.as_ref(), 1.0);
            document
        }))
    }

    #[test]
    fn a_score_is_that_of_the_formula() {
        // ln(1 + 1.5 / 1.5) * 2 * 2.2 / (2 + 1.2 * (0.25 + 0.75 * 3 / 2))
        let score = ranking(&["tea tea cup", "pot"]).postings["tea"][0].score;
        assert!((score - 0.8356).abs() < 0.0001, "{score}");
    }

    #[test]
    fn a_rare_term_beats_a_common_one_and_a_short_document_a_long_one() {
        let ranking = ranking(&["read a file from disk", "read file", "zip folder", "read mail", "stop"]);
        assert_eq!(ranking.best("read zip", 9), [2, 1, 3, 0]);
        assert_eq!(ranking.best("nothing", 9), [0; 0]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_limit_cuts_the_list_of_all_documents_that_match(
            texts in vec("([b-f] ){0,6}", 0..30),
            query in "([b-g] ){0,3}",
            limit in 0..6usize,
        ) {
            let ranking = ranking(&texts);
            let mut all = ranking.best(&query, texts.len());
            prop_assert_eq!(&ranking.best(&query, limit)[..], &all[..limit.min(all.len())]);

            all.sort_unstable();
            let matches = |number: &usize| query.split_whitespace().any(|word| texts[*number].contains(word));
            prop_assert_eq!(all, (0..texts.len()).filter(matches).collect::<Vec<_>>());
        }
    }
}
