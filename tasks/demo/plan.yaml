# Synthetic emergency presentations with chest pain: admit for observation, or discharge?
name: chest-pain-demo
extract:
  id: encounter_id
  site: site
  date: arrived_on
outcome:
  column: major_event_30d
  follow_up_days: 30
  reporting_lag_days: 14  # time for the last outcomes to be coded
columns:
  age: {type: number, range: [16, 115]}
  sex: {type: category, levels: {Female: [F], Male: [M]}}
  systolic_bp: {type: number, range: [40, 300], sentinels: [0]}
  heart_rate: {type: number, range: [20, 300], sentinels: [999]}
  troponin_ng_l: {type: number, range: [0, 500000], transform: log1p, if_missing: indicator}
  diabetes: {type: flag}
  current_smoker: {type: flag}
  prior_mi: {type: flag}
  ecg_ischemia: {type: flag}
  arrival_month: {type: category, levels: [Jan, Feb, Mar, Apr, May, Jun, Jul, Aug, Sep, Oct, Nov, Dec]}
model:
  predictors: [age, sex, systolic_bp, heart_rate, troponin_ng_l, diabetes, current_smoker, prior_mi, ecg_ischemia]
split: {holdout: 0.35, seed: 1}
decision: {cost_ratio: 40}  # one missed event weighs as much as 40 needless admissions
words: {event: heart attack, treated: admitted, untreated: sent home}
subgroups: [sex, diabetes]
monitoring: {silent_days: 45}  # these sites send an extract a month
challengers:
  with_month:
    predictors: [age, sex, systolic_bp, heart_rate, troponin_ng_l, diabetes, current_smoker, prior_mi, ecg_ischemia,
                 arrival_month]
  inflated: {risk_column: inflated_risk}  # the model itself, with 1 added to every patient's log-odds
