//! The generated side of the WIT.

pub use wasip2;

wit_bindgen::generate!({ path: "../wit", world: "imports" });

/// A world for each export, so that a plugin declares only those that it has.
macro_rules! exporting {
    ($module:ident, $world:tt, $export:tt) => {
        pub mod $module {
            wit_bindgen::generate!({
                path: "../wit",
                world: $world,
                pub_export_macro: true,
                export_macro_name: $export,
                with: {
                    "selvedge:plugin/client@0.1.1": super::selvedge::plugin::client,
                    "selvedge:plugin/config@0.1.1": super::selvedge::plugin::config,
                    "selvedge:plugin/counters@0.1.1": super::selvedge::plugin::counters,
                    "selvedge:plugin/data@0.1.1": super::selvedge::plugin::data,
                    "selvedge:plugin/objects@0.1.1": super::selvedge::plugin::objects,
                    "selvedge:plugin/search@0.1.1": super::selvedge::plugin::search,
                    "selvedge:plugin/tables@0.1.1": super::selvedge::plugin::tables,
                    "selvedge:plugin/http@0.1.1": super::selvedge::plugin::http,
                    "selvedge:plugin/log@0.1.1": super::selvedge::plugin::log,
                    "selvedge:plugin/profile@0.1.1": super::selvedge::plugin::profile,
                    "selvedge:plugin/secrets@0.1.1": super::selvedge::plugin::secrets,
                    "selvedge:plugin/streams@0.1.1": super::selvedge::plugin::streams,
                },
            });
        }
    };
}

exporting!(requests, "filters-requests", "export_requests");
exporting!(responses, "filters-responses", "export_responses");
exporting!(transforms, "transforms", "export_transforms");
exporting!(aggregates, "aggregates", "export_aggregates");
