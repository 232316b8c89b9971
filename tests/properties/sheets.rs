//! Tables as files.

use proptest::prelude::*;
use selvedge_model::data::{Row, TableSpec, Value};
use selvedge_store_client::sheets::{read, write_csv, write_json};

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn any_text_survives_both_formats_and_none_becomes_a_formula(cells in prop::array::uniform3("[a1é,;'\"=+@ \t\r\n-]{0,4}[a1é'\"=-]")) {
        let row = Row { key: cells[0].clone(), cells: [("=a".to_owned(), Value::text(&cells[1])), ("b;c".to_owned(), Value::text(&cells[2]))].into() };
        let (mut csv, mut json, table) = (Vec::new(), Vec::new(), TableSpec::default());
        write_csv(["key", "=a", "b;c"].into_iter().map(str::as_bytes), &mut csv).unwrap();
        write_csv(cells.iter().map(String::as_bytes), &mut csv).unwrap();
        write_json(row.clone(), &mut json).unwrap();
        prop_assert!(!csv.starts_with(b"=") && !csv.windows(3).any(|it| it == b"\r\n=" && !cells.concat().contains('\n')));
        for file in [csv, json] {
            let changes: Vec<_> = read(&*file, None, &table).unwrap().map(Result::unwrap).collect();
            let rows: Vec<_> = changes.into_iter().map(|it| Row { key: it.key, cells: it.set.into_iter().map(|(name, value)| (name, value.unwrap())).collect() }).collect();
            prop_assert_eq!(rows, std::slice::from_ref(&row));
        }
    }
}
