// The type of a dashboard's JSON. Grafana's own leaves each panel's options open, so they are tied
// here to the panel's kind. The test appends the dashboards as literals.
import type * as schema from '@grafana/schema';
import type * as stat from '@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen';
import type * as timeline from '@grafana/schema/dist/esm/raw/composable/statetimeline/panelcfg/x/StateTimelinePanelCfg_types.gen';
import type * as table from '@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen';
import type * as graph from '@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen';

// JSON has no enums, so each becomes the union of its values.
type Json<T> = T extends string ? `${T}`
  : T extends number | boolean | null | undefined ? T
  : T extends object ? { [K in keyof T]: Json<T[K]> }
  : T;

type Panel<Kind, Options, Custom> = Omit<schema.Panel, 'type' | 'options' | 'fieldConfig'> & {
  type: Kind;
  options: Options;
  fieldConfig: Omit<schema.FieldConfigSource, 'defaults'> & {
    defaults: Omit<schema.FieldConfig, 'custom'> & { custom?: Partial<Custom> };
  };
};

type Board = Json<Omit<schema.Dashboard, 'panels'> & {
  panels: Array<
    | schema.RowPanel
    | Panel<'stat', stat.Options, never>
    | Panel<'state-timeline', timeline.Options, timeline.FieldConfig>
    | Panel<'table', table.Options, schema.TableFieldOptions>
    | Panel<'timeseries', graph.Options, graph.FieldConfig>
  >;
}>;

