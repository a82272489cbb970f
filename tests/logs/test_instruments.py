"""One invented log, in the layouts of many instruments. They are imitations, not captured files."""

# ruff: noqa: E501

import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import numpy as np
import pytest
from numpy.testing import assert_array_equal

U, Y = 10.5 + np.arange(24) // 6 * 25, 20.25 + np.arange(24) / 2
START = datetime(2024, 3, 18, 23, 59, 50)


@dataclass
class Log:
    """`row` is formatted with u, y, the row's number k (n from 1), its date d, and t in several units."""

    head: str
    row: str
    names: str
    dt: float | None
    foot: str = ""
    options: dict = field(default_factory=dict)

    def text(self):
        rows = []
        for k, (u, y) in enumerate(zip(U, Y, strict=True)):
            t = round(k * (self.dt or 1), 12)
            d = START + timedelta(seconds=t)
            counts = {"ms": round(1e3 * t), "us": round(1e6 * t), "milli": f"{d.microsecond // 1000:03}"}
            counts["key"] = "" if k else "trace_values"
            rows.append(self.row.format(k=k, n=k + 1, u=u, y=y, t=t, d=d, h=t / 3600, **counts))
        return "\n".join([*filter(None, [self.head]), *rows, self.foot])


ISO, US = "{d:%Y-%m-%d %H:%M:%S}", "{d:%m/%d/%Y %I:%M:%S %p}"


def tags(row):
    return "\n".join(row.replace("TAG", tag).replace("VAL", f"{{{tag[-1]}}}") for tag in ("Tag_u", "Tag_y"))


LOGS = {
    "Tektronix MSO": Log(
        "Model,MSO54\nFirmware Version,1.2\n\nWaveform Type,ANALOG,\nHorizontal Units,s,\n"
        "Sample Interval,4e-09,\nRecord Length,24,\nVertical Units,V,V\nVertical Scale,1,2\nLabel,,\n"
        "TIME,CH1,CH2",
        "{t:.4e},{u},{y}", "CH1|CH2", 4e-9),
    "Rigol, counted rows": Log(
        "X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-6.000000e-03,2.000000e-05",
        "{k},{u:.2e},{y:.4e},", "CH1|CH2", 2e-5),
    "Rigol, timed rows": Log("X,CH1,CH2,\nSecond,Volt,Volt,", "{t:.5e},{u},{y},", "CH1|CH2", 2e-5),
    "Rigol, step among the names": Log("CH1V,CH2V,t0 = -0.01s, tInc = 2e-05,", "{u},{y},,", "CH1V|CH2V", 2e-5),
    "Keysight scope": Log("x-axis,1,2\nsecond,Volt,Volt", "{t:+.6E},{u:+.5E},{y:+.5E}", "1|2", 5e-4),
    "Keysight scanner": Log(
        "Name:,Data 1\nOwner:,Lab\nTotal Channels:,2\nChannel,Name,Function,Range,Gain,Offset\n"
        "101,Heater,DC Voltage,Auto,1,0\n102,Wall,Temp,None,1,0\nScan Control:,Start Action:,Immediately\n"
        "Scan,Time,101 <Heater> (VDC),Alarm 101,102 <Wall> (C),Alarm 102",
        "{n},{d:%m/%d/%Y %H:%M:%S}:{milli},{u},0,{y},0", "101 <Heater>|102 <Wall>", 2.5),
    "Siglent": Log(
        "Record Length,Analog:24\nSample Interval,CH1:0.001 CH2:0.001\nVertical Units,CH1:V CH2:V\n"
        "Source,CH1,CH2\nSecond,Value,Value", "{t},{u},{y}", "CH1|CH2", 1e-3),
    "PicoScope": Log("Time,Channel A,Channel B\n(ms),(V),(mV)\n", "{ms},{u},{y}", "Channel A|Channel B", 0.002),
    "Saleae": Log("Time [s],Channel 0,Channel 1", "{t:.9f},{u},{y}", "Channel 0|Channel 1", 0.00064),
    "Campbell TOA5": Log(
        '"TOA5","Shed","CR1000","1234","Std.32","CPU:a.CR1","5678","Min1"\n"TIMESTAMP","RECORD","U_Avg","Y"\n'
        '"TS","RN","W/m^2","Deg C"\n"","","Avg","Smp"', f'"{ISO}",{{k}},{{u}},{{y}}', "U_Avg|Y", 600),
    "Yokogawa recorder": Log(
        '"Model","GX20"\n"Sampling Interval",0.5,"s"\n"Ch","","","0001","0002"\n"Tag","","","Heater","Wall"\n'
        '"Unit","","","V","°C"\n"Date","Time","msec"',
        "{d:%Y/%m/%d},{d:%H:%M:%S},{milli},{u},{y}", "Heater|Wall", 0.5),
    "Yokogawa scope": Log(
        '"Header Size",9\n"Model Name","DLM2000"\n"TraceName","CH1","CH2"\n"BlockSize",24,24\n'
        '"VUnit","V","V"\n"SampleRate",1250,1250\n"HResolution",8.0E-04,8.0E-04\n"HOffset",-0.5,-0.5\n'
        '"HUnit","s","s"\n"Date","2024/03/18","2024/03/18"\n"Time","10:00:00","10:00:00"\n',
        ",{u},{y}", "CH1|CH2", 8e-4),
    "Graphtec": Log(
        "Vendor,GRAPHTEC\nSampling interval,200ms\nAMP settings\nCH,Signal name,Input,Range\nCH1,a,DC,1V\n"
        "CH2,b,TEMP,TC_K\nData\nNumber,Date&Time,ms,CH1,CH2,Alarm1-10\nNO.,Time,ms,V,degC,A1234567890",
        "{n},{d:%Y/%m/%d %H:%M:%S},{milli},{u:+},{y:+},LLLLLLLLLL", "CH1|CH2", 0.2),
    "Hioki": Log(
        '"File name","A.CSV","V 1.00"\n"Trigger Time","24-03-18 10:00:00"\n"CH","U1-1","U1-2"\n'
        '"Mode","Voltage","Tc"\n"Range","10V","100C"\n"Scaling","OFF","OFF"\n"Ratio",1.0,1.0\n'
        '"Offset",0.0,0.0\n"Time","U1-1[V]","U1-2[C]"', "{t:.9E},{u},{y}", "U1-1|U1-2", 0.1),
    "HOBOware": Log(
        '"Plot Title: 2049"\n"#","Date Time, GMT-05:00","RH, % (LGR S/N: 2049, SEN S/N: 2049)",'
        '"Temp, °F (LGR S/N: 2049, SEN S/N: 2049)","Coupler Attached (LGR S/N: 2049)"',
        "{n},{d:%m/%d/%y %I:%M:%S %p},{u},{y},", "RH|Temp", 900, "25,03/19/24 05:47:13 AM,,,Logged\n"),
    "HOBOconnect": Log(
        "#,Date-Time (EDT),Light (lux),Temperature (°C)", "{n},{d:%m/%d/%Y %H:%M:%S},{u},{y}",
        "Light|Temperature", 300),
    "Lascar": Log(
        "Shed,Time,Humidity(%rh),Celsius(°C),Serial Number", "{n},{d:%d/%m/%Y %H:%M:%S},{u},{y}",
        "Humidity|Celsius", 10),
    "Testo": Log("id,Datum/Uhrzeit,rF[%],T[°C]", "{n},{d:%d/%m/%Y %H:%M},{u},{y}", "rF|T", 120),
    "LabVIEW, an X each": Log(
        "LabVIEW Measurement,\nX_Columns,Multi\n***End_of_Header***,\n\nChannels,2,,,\nSamples,24,,24,\n"
        "Y_Unit_Label,V,,K,\nDelta_X,0.05,,0.05,\n***End_of_Header***,,,,\nX_Value,u,X_Value,y,Comment",
        "{t:.6f},{u},{t:.6f},{y}", "u|y", 0.05),
    "LabVIEW waveform": Log(
        "waveform,[0],[1]\nt0,03/18/2024 10:00:00.000,03/18/2024 10:00:00.000\ndelta t,0.001,0.001\n\n"
        "time,Y[0],Y[1]", "{d:%m/%d/%Y %H:%M:%S.%f},{u},{y}", "Y[0]|Y[1]", 0.001),
    "TDMS properties": Log("wf_increment,0.004,0.004\nu,y", "{u},{y}", "u|y", 0.004),
    "DAQami": Log(
        '"Device: USB-1608"\n"Scan Rate: 100 Hz"\n"Sample","Date/Time","AI0 (V)","AI1 (V)"',
        '"{n}","{d:%m/%d/%Y %I:%M:%S}.{milli} {d:%p}","{u}","{y}"', "AI0|AI1", 0.01),
    "Dewesoft": Log(
        "Data info\nSample rate: 200\nEvents\nEvent Type,Event,Time,Comment\n1,storing started,0,\n"
        "2,storing stopped,0.12,\n\nData1\nTime (s),AI 1 (V),AI 2 (V)", "{t},{u},{y}", "AI 1|AI 2", 0.005),
    "catman": Log(
        "Time  1 - default sample rate,Force,Travel\ns,kN,mm", "{t},{u},{y}", "Force|Travel", 0.02),
    "BioLogic": Log(
        "EC-Lab ASCII FILE\nNb header lines : 7\n\nNs,0,1\ndt (s),30.0,10.0\n\n"
        "mode,ox/red,time/s,<I>/mA,Ewe/V,cycle number,", "1,0,{t:.9E},{u},{y},0", "<I>/mA|Ewe", 10),
    "Arbin": Log(
        "Data_Point,Test_Time(s),Date_Time,Step_Time(s),Step_Index,Current(A),Voltage(V)",
        f"{{n}},{{t}},{US},{{t}},1,{{u}},{{y}}", "Current|Voltage", 30),
    "Maccor": Log(
        "Today's Date,03/19/2024\nRec#,Cyc#,Step,TestTime,StepTime,Amps,Volts,State",
        "{n},0,1,  0d 00:{k:02}:00.00,  0d 00:{k:02}:00.00,{u},{y},C", "Amps|Volts", 60),
    "Neware": Log(
        "DataPoint,Step Type,Time,Total Time,Current(A),Voltage(V),Date",
        f"{{n}},CC Chg,00:00:{{k:02}},01:00:{{k:02}},{{u}},{{y}},{ISO}", "Current|Voltage", 1),
    "Gamry": Log(
        "EXPLAIN\nTAG,CHRONOP\nSAMPLETIME,QUANT,5.0E-001,Sample Period (s)\nCURVE,TABLE,24\n,Pt,T,Vf,Im,Over\n"
        ",#,s,V vs. Ref.,A,bits", ",{k},{t},{y},{u},...........", "Im|Vf", 0.5),
    "cycler in hours": Log("~Time[h],DataSet,I[A],U[V]", "{h:.7f},{n},{u},{y}", "I|U", 10),
    "PI, wide": Log("Timestamp,FIC101.OP,TI102.PV", "{d:%d-%b-%y %H:%M:%S},{u},{y}", "FIC101.OP|TI102.PV", 60),
    "PI, tags": Log(
        "tag,time,value,status,questionable", tags("TAG,{d:%d-%b-%Y %H:%M:%S},VAL,0,False"), "Tag_u|Tag_y", 60),
    "PI Web API": Log(
        "Name,Timestamp,Value,UnitsAbbreviation,Good", tags("TAG,{d:%Y-%m-%dT%H:%M:%S}.0000000Z,VAL,K,True"),
        "Tag_u|Tag_y", 5),
    "Ignition, wide": Log("t_stamp,a/u,a/y", ISO + ".{milli},{u},{y}", "a/u|a/y", 0.25),
    "Ignition, table": Log(
        "tagid,intvalue,floatvalue,stringvalue,dataintegrity,t_stamp",
        "7,,{u},,192,17108{ms:08}\n9,,{y},,192,17108{ms:08}", "7|9", 10, options={"time_unit": "ms"}),
    "Ignition, paths": Log(
        "path,value,quality,timestamp", tags("TAG,VAL,Good,{d:%a %b %d %H:%M:%S} CET {d:%Y}"), "Tag_u|Tag_y", 2),
    "WinCC trend": Log(
        "u Time,u ValueY,y Time,y ValueY", f"{US},{{u}},{US},{{y}}", "u ValueY|y ValueY", 2),
    "WinCC panel": Log(
        '"VarName","TimeString","VarValue","Validity","Time_ms"', tags(f'"TAG","{ISO}",VAL,1,45369{{ms:06}}'),
        "Tag_u|Tag_y", 10, '"$RT_OFF$","2024-03-19 00:03:45",0,2,45369235000\n"$RT_COUNT$",50,,,\n'),
    "FactoryTalk, narrow": Log(
        "Date,Time,Millitm,Tagname,Value,Status,Marker", tags("{d:%m/%d/%Y,%H:%M:%S},{milli},TAG,VAL,,"),
        "Tag_u|Tag_y", 0.25),
    "FactoryTalk, wide": Log(
        "Date,Time,Millitm,Marker,u,Sts_00,y,Sts_01", "{d:%m/%d/%Y,%H:%M:%S},{milli},,{u},,{y},", "u|y", 0.5),
    "Studio 5000": Log(
        'Controller Name:,"PLC"\nSample Period:,100 ms\nStart Time:,"3/18/2024 23:59:50;000"\n\n'
        'Header:,Date,Time,"u","y"', 'Data,{d:%m/%d/%Y},"{d:%H:%M:%S};{milli}",{u},{y}', "u|y", 0.1),
    "Wonderware": Log(
        "DateTime,TagName,Value,vValue,Quality,QualityDetail,OPCQuality",
        tags(ISO + ".0000000,TAG,VAL,VAL,0,192,192"), "Tag_u|Tag_y", 30),
    "InfluxDB": Log(
        "#group,false,false,true,true,false,false,true\n"
        "#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,double,string\n"
        "#default,_result,,,,,,\n,result,table,_start,_stop,_time,_value,_field",
        tags(",,0,2024-03-18T00:00:00Z,2024-03-20T00:00:00Z,{d:%Y-%m-%dT%H:%M:%S}Z,VAL,TAG"), "Tag_u|Tag_y", 10),
    "Home Assistant": Log(
        "entity_id,state,last_changed", tags("TAG,VAL,{d:%Y-%m-%dT%H:%M:%S}.000Z"), "Tag_u|Tag_y", 30),
    "Grafana": Log('sep=,\n"Time","u","y"', ISO + ",{u},{y}", "u|y", 15),
    "TwinCAT": Log(
        "Name,Scope\nStarttime of export,133552,Monday\n\nName,u,Name,y\nSampleTime[ms],10,SampleTime[ms],10\n"
        "Data-Type,REAL64,Data-Type,REAL64\nOffset,0,Offset,0\nScaleFactor,1,ScaleFactor,1\n",
        "{ms},{u},{ms},{y}", "u|y", 0.01, "\nEOF\n"),
    "TIA trace": Log("Sample,X(ms),u,y", "{k},{ms},{u},{y}", "u|y", 0.004),
    "PX4": Log(
        "timestamp,timestamp_sample,control[0],xyz[0]", "81{us:06},80{us:06},{u},{y}", "control[0]|xyz[0]", 0.004,
        options={"time_unit": "us"}),
    "ArduPilot": Log("LineNo,TimeUS,DesRoll,Roll", "{n},81{us:06},{u},{y}", "DesRoll|Roll", 0.02),
    "Betaflight": Log("loopIteration, time (us), u, y", "{k:4}, {us:8}, {u}, {y}", "u|y", 0.0005),
    "ROS": Log(
        "%time,field.header.seq,field.u,field.y", "1710800000{us:06}000,{k},{u},{y}", "field.u|field.y", 0.02,
        options={"time_unit": "ns"}),
    "Arduino monitor": Log("23:59:49.100 -> u,y", "{d:%H:%M:%S}.{milli} -> {u},{y}", "u|y", 0.5),
    "PuTTY": Log(
        "=~=~=~= PuTTY log 2024.03.18 23:59:50 =~=~=~=\nets Jul 29 2019 12:21:46\nmillis,u,y", "{ms},{u},{y}",
        "u|y", 0.05),
    "Tera Term": Log("[2024-03-18 23:59:49.100] u,y", f"[{ISO}.{{milli}}] {{u}},{{y}}", "u|y", 0.5),
    "labelled, with a count": Log("", "t={ms}ms u={u} y={y}", "u|y", 0.05),
    "Simulink timetable": Log("Time,u,y", "{t:g} sec,{u},{y}", "u|y", 0.1),
    "Simulink inspector": Log("time,u,y\n,Unit: V,Unit: K\n,Interp: zoh,Interp: linear", "{t},{u},{y}", "u|y", 0.1),
    "dSPACE": Log(
        "descriptions,General\n,Name,Capture\n\ntrace_size,24,24,24\npath,,Model/a,Model/b\n"
        "trace_names,Time,u,y\nunit,s,V,K", "{key},{t},{u},{y}", "u|y", 0.001),
    "COMSOL": Log("% Model,a.mph\n% Date,Mar 18 2024\n% Time (min),u,y", "{k},{u},{y}", "u|y", 60),
    "CANape": Log("t[s],u[%],y[rpm]", "{t},{u},{y}", "u|y", 0.01),
    "weather station": Log("Year,Month,Day,Hour,Minute,u,y", "{d:%Y,%m,%d,%H,%M},{u},{y}", "u|y", 600),
    "statistics below": Log("time,u,y", "{t},{u},{y}", "u|y", 1, "\nMin,10.5,20.25\nMax,85.5,31.75\n"),
    "untimed statistics below": Log("No,u,y", "{n},{u},{y}", "u|y", None, "\nMin,10.5,20.25\nMax,85.5,31.75\n"),
    "a closing line": Log("time,u,y", "{t},{u},{y}", "u|y", 1, "End of log\nClosed by operator\n"),
    "a title above symbols": Log("Bench,Supply\nV,A", "{u},{y}", "V|A", None),
}  # fmt: skip


def with_semicolons(text):
    return re.sub(r"(?<=\d)\.(?=\d)", ",", with_tabs(text).replace("\t", ";"))


def with_tabs(text):
    return re.sub(r'("[^"\n]*")|,', lambda match: match[1] or "\t", text)


SAVED = {
    "commas": (str, "utf-8-sig", "\n"),
    "tabs": (with_tabs, "utf-16", "\r\n"),
    "semicolons": (with_semicolons, "cp1252", "\r\n"),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", LOGS)
def test_the_same_log_from_any_instrument(read, name, saved):
    log, (respell, encoding, ending) = LOGS[name], SAVED[saved]
    record = read(respell(log.text()).replace("\n", ending), *log.names.split("|"), encoding, **log.options)
    assert record.dt == (log.dt and pytest.approx(log.dt, rel=1e-5))
    assert record.groups is None
    assert_array_equal(np.c_[record.X, record.y], np.c_[U, Y])
