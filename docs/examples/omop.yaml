# Death within 30 days of an emergency visit, from a warehouse in the OMOP Common Data Model 5.4.
# The SQL is PostgreSQL's. The record system's risk is a measurement, under a concept of the hospital's own:
# put its id in place of 2000000001.
name: emergency-mortality
sources:
  rows:
    url_env: OMOP_URL
    query: |
      SELECT visit.visit_occurrence_id, visit.person_id, visit.visit_start_date,
             site.care_site_name, person.gender_concept_id AS sex,
             EXTRACT(YEAR FROM visit.visit_start_date) - person.year_of_birth AS age,
             score.value_as_number AS risk
      FROM visit_occurrence AS visit
      JOIN person ON person.person_id = visit.person_id
      LEFT JOIN care_site AS site ON site.care_site_id = visit.care_site_id
      -- The visit's first score is the one that the decision rested on. A visit with none is counted.
      LEFT JOIN LATERAL (
        SELECT value_as_number FROM measurement
        WHERE person_id = visit.person_id AND visit_occurrence_id = visit.visit_occurrence_id
          AND measurement_concept_id = 2000000001
        ORDER BY measurement_date, measurement_datetime, measurement_id LIMIT 1
      ) AS score ON TRUE
      WHERE visit.visit_concept_id IN (9203, 262)  -- emergency, without and with an admission
        AND visit.visit_start_date >= :since
  outcomes:
    url_env: OMOP_URL
    query: SELECT person_id, death_date FROM death WHERE death_date >= :since
extract:
  id: visit_occurrence_id
  patient: person_id
  site: care_site_name
  date: visit_start_date
outcome:
  feed: events
  date: death_date
  follow_up_days: 30
  reporting_lag_days: 14
columns:
  sex: {type: category, levels: {Female: [8532], Male: [8507]}, sentinels: [0], if_missing: impute}
  age: {type: number, range: [0, 120], bands: [65, 80], if_missing: impute}
model: {risk_column: risk}
decision: {cost_ratio: 40}
subgroups: [sex, age]
words: {event: death, treated: admitted, untreated: sent home}
