name: tones
source: ''
usage: unrestricted
languages: []
schemes:
  emotion:
    dtype: str
    labels: [anger, joy, sadness]
  gender:
    dtype: str
    labels: [female, male]
  speaker: {dtype: int}
tables:
  files:
    type: filewise
    columns:
      emotion: {scheme_id: emotion}
      gender: {scheme_id: gender}
      speaker: {scheme_id: speaker}
  segments:
    type: segmented
    columns:
      emotion: {scheme_id: emotion}
      gender: {scheme_id: gender}
      speaker: {scheme_id: speaker}
  whole:
    type: segmented
    columns:
      emotion: {scheme_id: emotion}
      gender: {scheme_id: gender}
      speaker: {scheme_id: speaker}
