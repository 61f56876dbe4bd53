# What a model would extract for with_lightrag.py. The simulator writes the summaries and the answer.
replies:
  - when: {prompt: Based on the last extraction task}
    text: <|COMPLETE|>
  - when: {prompt: expert keyword extractor}
    json: {high_level_keywords: [mooring], low_level_keywords: [Port Selm]}
  - when: {prompt: Input Text---*The boat Avocet}
    text: |-
      entity<|#|>Avocet<|#|>Artifact<|#|>Avocet is the boat at berth 1.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Avocet.
      relation<|#|>Avocet<|#|>Port Selm<|#|>mooring<|#|>Avocet moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Bittern}
    text: |-
      entity<|#|>Bittern<|#|>Artifact<|#|>Bittern is the boat at berth 2.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Bittern.
      relation<|#|>Bittern<|#|>Port Selm<|#|>mooring<|#|>Bittern moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Curlew}
    text: |-
      entity<|#|>Curlew<|#|>Artifact<|#|>Curlew is the boat at berth 3.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Curlew.
      relation<|#|>Curlew<|#|>Port Selm<|#|>mooring<|#|>Curlew moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Dunlin}
    text: |-
      entity<|#|>Dunlin<|#|>Artifact<|#|>Dunlin is the boat at berth 4.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Dunlin.
      relation<|#|>Dunlin<|#|>Port Selm<|#|>mooring<|#|>Dunlin moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Eider}
    text: |-
      entity<|#|>Eider<|#|>Artifact<|#|>Eider is the boat at berth 5.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Eider.
      relation<|#|>Eider<|#|>Port Selm<|#|>mooring<|#|>Eider moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Fulmar}
    text: |-
      entity<|#|>Fulmar<|#|>Artifact<|#|>Fulmar is the boat at berth 6.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Fulmar.
      relation<|#|>Fulmar<|#|>Port Selm<|#|>mooring<|#|>Fulmar moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Gannet}
    text: |-
      entity<|#|>Gannet<|#|>Artifact<|#|>Gannet is the boat at berth 7.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Gannet.
      relation<|#|>Gannet<|#|>Port Selm<|#|>mooring<|#|>Gannet moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Heron}
    text: |-
      entity<|#|>Heron<|#|>Artifact<|#|>Heron is the boat at berth 8.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Heron.
      relation<|#|>Heron<|#|>Port Selm<|#|>mooring<|#|>Heron moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Ibis}
    text: |-
      entity<|#|>Ibis<|#|>Artifact<|#|>Ibis is the boat at berth 9.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Ibis.
      relation<|#|>Ibis<|#|>Port Selm<|#|>mooring<|#|>Ibis moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Jackdaw}
    text: |-
      entity<|#|>Jackdaw<|#|>Artifact<|#|>Jackdaw is the boat at berth 10.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Jackdaw.
      relation<|#|>Jackdaw<|#|>Port Selm<|#|>mooring<|#|>Jackdaw moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Kestrel}
    text: |-
      entity<|#|>Kestrel<|#|>Artifact<|#|>Kestrel is the boat at berth 11.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Kestrel.
      relation<|#|>Kestrel<|#|>Port Selm<|#|>mooring<|#|>Kestrel moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Lapwing}
    text: |-
      entity<|#|>Lapwing<|#|>Artifact<|#|>Lapwing is the boat at berth 12.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Lapwing.
      relation<|#|>Lapwing<|#|>Port Selm<|#|>mooring<|#|>Lapwing moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Merlin}
    text: |-
      entity<|#|>Merlin<|#|>Artifact<|#|>Merlin is the boat at berth 13.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Merlin.
      relation<|#|>Merlin<|#|>Port Selm<|#|>mooring<|#|>Merlin moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Nightjar}
    text: |-
      entity<|#|>Nightjar<|#|>Artifact<|#|>Nightjar is the boat at berth 14.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Nightjar.
      relation<|#|>Nightjar<|#|>Port Selm<|#|>mooring<|#|>Nightjar moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Osprey}
    text: |-
      entity<|#|>Osprey<|#|>Artifact<|#|>Osprey is the boat at berth 15.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Osprey.
      relation<|#|>Osprey<|#|>Port Selm<|#|>mooring<|#|>Osprey moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Petrel}
    text: |-
      entity<|#|>Petrel<|#|>Artifact<|#|>Petrel is the boat at berth 16.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Petrel.
      relation<|#|>Petrel<|#|>Port Selm<|#|>mooring<|#|>Petrel moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Quail}
    text: |-
      entity<|#|>Quail<|#|>Artifact<|#|>Quail is the boat at berth 17.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Quail.
      relation<|#|>Quail<|#|>Port Selm<|#|>mooring<|#|>Quail moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Redshank}
    text: |-
      entity<|#|>Redshank<|#|>Artifact<|#|>Redshank is the boat at berth 18.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Redshank.
      relation<|#|>Redshank<|#|>Port Selm<|#|>mooring<|#|>Redshank moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Skua}
    text: |-
      entity<|#|>Skua<|#|>Artifact<|#|>Skua is the boat at berth 19.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Skua.
      relation<|#|>Skua<|#|>Port Selm<|#|>mooring<|#|>Skua moors at Port Selm.
      <|COMPLETE|>
  - when: {prompt: Input Text---*The boat Teal}
    text: |-
      entity<|#|>Teal<|#|>Artifact<|#|>Teal is the boat at berth 20.
      entity<|#|>Port Selm<|#|>Location<|#|>Port Selm is the home port of Teal.
      relation<|#|>Teal<|#|>Port Selm<|#|>mooring<|#|>Teal moors at Port Selm.
      <|COMPLETE|>
